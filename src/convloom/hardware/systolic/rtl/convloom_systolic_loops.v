// Nested loops that walk over a buffer, one address for each `step`.
//
// `loops` holds the first address and then, for each loop from the innermost out, its last index
// and the jump in address when it advances. All are 11 bits, and must hold still while `running`.
module convloom_systolic_loops #(
    parameter LEVELS = 4
) (
    input  wire                  clk,
    input  wire [22*LEVELS+10:0] loops,
    input  wire                  running,  // while low, the loops rest at their start
    input  wire                  step,
    output reg  [10:0]           address,
    output wire [LEVELS-1:0]     ends      // bit n: loops 0 to n are all at their last index
);
  wire [LEVELS-1:0]    at_last;
  wire [LEVELS:0]      moves = {ends, 1'b1};
  wire [11*LEVELS-1:0] jumps;
  wire                 unused = moves[LEVELS];

  genvar n;
  generate
    for (n = 0; n < LEVELS; n = n + 1) begin : level
      wire [10:0] last_index = loops[22*n+11 +: 11];
      reg  [10:0] left;
      reg         last;

      always @(posedge clk)
        if (!running || step && moves[n]) begin
          left <= !running || last ? last_index      : left - 1'b1;
          last <= !running || last ? last_index == 0 : left == 1;
        end

      assign at_last[n]        = last;
      assign ends[n]           = &at_last[n:0];
      assign jumps[11*n +: 11] = loops[22*n+22 +: 11];
    end
  endgenerate

  // The innermost loop that has an index left is the one that advances.
  reg [10:0] jump;
  integer i;
  always @* begin
    jump = jumps[11*(LEVELS-1) +: 11];
    for (i = LEVELS - 2; i >= 0; i = i - 1)
      if (!at_last[i]) jump = jumps[11*i +: 11];
  end

  always @(posedge clk)
    if (!running)  address <= loops[10:0];
    else if (step) address <= address + jump;
endmodule
