// Counts FIRST, FIRST + STEP, ... through COUNT values, and starts again.
// `last` is a register, so that counters nest without a long path.
module convloom_counter #(
    parameter COUNT = 2,
    parameter WIDTH = COUNT > 1 ? $clog2(COUNT) : 1,
    parameter integer FIRST = 0,
    parameter integer STEP = 1
) (
    input  wire             clk,
    input  wire             rst,
    input  wire             step,
    output wire [WIDTH-1:0] value,
    output wire             last
);
  localparam integer BEFORE_LAST = FIRST + (COUNT - 2) * STEP;

  reg [WIDTH-1:0] count;
  reg             at_end;

  always @(posedge clk)
    if (rst || (step && at_end)) begin
      count  <= FIRST[WIDTH-1:0];
      at_end <= 1'b0;
    end else if (step) begin
      count  <= count + STEP[WIDTH-1:0];
      at_end <= count == BEFORE_LAST[WIDTH-1:0];
    end

  // A counter of one value is a constant, and synthesis removes its registers.
  assign value = COUNT == 1 ? FIRST[WIDTH-1:0] : count;
  assign last  = COUNT == 1 || at_end;
endmodule
