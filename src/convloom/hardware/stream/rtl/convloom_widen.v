// Packs RATIO beats into one, the first in the lowest lanes.
module convloom_widen #(
    parameter LANES = 1,  // of the input
    parameter RATIO = 2
) (
    input  wire                     clk,
    input  wire                     rst,
    input  wire [      LANES*8-1:0] in_data,
    input  wire                     in_valid,
    output wire                     in_ready,
    output reg  [RATIO*LANES*8-1:0] out_data,
    output reg                      out_valid,
    input  wire                     out_ready
);
  wire last;
  wire taken = in_valid && in_ready;
  assign in_ready = out_ready || !out_valid;

  convloom_tally #(.COUNT(RATIO)) beats (.clk(clk), .rst(rst), .step(taken), .last(last));

  always @(posedge clk) if (taken) out_data <= {in_data, out_data[RATIO*LANES*8-1:LANES*8]};

  always @(posedge clk)
    if (rst) out_valid <= 1'b0;
    else if (in_ready) out_valid <= in_valid && last;
endmodule
