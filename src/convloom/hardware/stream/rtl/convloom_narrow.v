// Splits each beat into RATIO beats, the lowest lanes first.
module convloom_narrow #(
    parameter LANES = 1,  // of the output
    parameter RATIO = 2
) (
    input  wire                     clk,
    input  wire                     rst,
    input  wire [RATIO*LANES*8-1:0] in_data,
    input  wire                     in_valid,
    output wire                     in_ready,
    output wire [      LANES*8-1:0] out_data,
    output reg                      out_valid,
    input  wire                     out_ready
);
  reg [RATIO*LANES*8-1:0] held;
  wire last;
  assign in_ready = !out_valid || (out_ready && last);
  assign out_data = held[LANES*8-1:0];

  convloom_tally #(.COUNT(RATIO)) beats (
      .clk(clk), .rst(rst), .step(out_valid && out_ready), .last(last)
  );

  always @(posedge clk)
    if (in_ready) held <= in_data;
    else if (out_ready) held <= held >> LANES * 8;

  always @(posedge clk)
    if (rst) out_valid <= 1'b0;
    else if (in_ready) out_valid <= in_valid;
endmodule
