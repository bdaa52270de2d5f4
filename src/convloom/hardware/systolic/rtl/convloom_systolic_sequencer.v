// Runs MULTIPLY commands: for each block of outputs and each tap, one pass over the tile's pixels.
//
// Each cycle it names an entry of the tile, and the accumulator that its products belong to.
module convloom_systolic_sequencer #(
    parameter TILE_ABITS = 10,
    parameter SUM_ABITS  = 9
) (
    input  wire                clk,
    input  wire                rst,

    input  wire [123:0]        command,
    input  wire                command_valid,
    output reg                 command_done,

    // These count tiles and jobs, and their low bits name a half of a buffer.
    input  wire [1:0]          tiles_loaded,
    output reg  [1:0]          tiles_used,
    input  wire [1:0]          jobs_stored,

    input  wire                weights_loaded,
    output wire                swap,
    output wire [TILE_ABITS:0] tile_address,

    output wire                adds,
    output wire                clears,  // the accumulator starts from zero
    output wire                ends_job,
    output wire [SUM_ABITS:0]  sum_address
);
  wire [120:0] loops;
  wire         shares_weights, starts_sums, completes_sums;
  assign {completes_sums, starts_sums, shares_weights, loops} = command;

  reg       running;
  reg [1:0] jobs_issued;
  reg       opens_pass, is_first_tap, needs_weights;
  // A sum takes four cycles from read to write, so passes must start at least that far apart.
  reg [2:0] resting;

  wire can_start = command_valid && !command_done
                && tiles_loaded != tiles_used && jobs_issued != (jobs_stored ^ 2'b10);
  wire step = running && !(opens_pass && (resting[0] || needs_weights && !weights_loaded));

  wire [10:0] address;
  wire [4:0]  ends;
  convloom_systolic_loops #(.LEVELS(5)) walk (
    .clk(clk), .loops(loops), .running(running), .step(step), .address(address), .ends(ends)
  );
  wire ends_pass = ends[1], ends_block = ends[3], ends_command = ends[4];
  wire unused = &{address, ends};

  // Every tap of a block returns to the block's first accumulator.
  reg  [SUM_ABITS-1:0] sum, block_start;
  wire [SUM_ABITS-1:0] next_sum = sum + 1'b1;

  always @(posedge clk) begin
    if (!running) begin
      {opens_pass, is_first_tap, needs_weights} <= 3'b111;
      sum         <= 0;
      block_start <= 0;
    end else if (step) begin
      opens_pass <= ends_pass;
      sum        <= ends_pass && !ends_block ? block_start : next_sum;
      if (ends_block) block_start <= next_sum;
      if (ends_pass) begin
        is_first_tap  <= ends_block;
        needs_weights <= ends_block || !shares_weights;
      end
    end

    resting      <= step && opens_pass ? 3'b111 : resting >> 1;
    running      <= running ? !(step && ends_command) : can_start;
    command_done <= step && ends_command;
    if (command_done) begin
      tiles_used <= tiles_used + 1'b1;
      if (completes_sums) jobs_issued <= jobs_issued + 1'b1;
    end

    if (rst) {running, resting, command_done, tiles_used, jobs_issued} <= 0;
  end

  assign swap         = step && opens_pass && needs_weights;
  assign tile_address = {tiles_used[0], address[TILE_ABITS-1:0]};
  assign adds         = step;
  assign clears       = starts_sums && is_first_tap;
  assign ends_job     = step && ends_command && completes_sums;
  assign sum_address  = {jobs_issued[0], sum};
endmodule
