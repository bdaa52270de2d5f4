// The mean of 2^SHIFT codes from their sum, by a shift. Halves round away from the zero point.
module convloom_mean #(
    parameter LANES = 1,
    parameter SHIFT = 2,
    parameter integer ZERO_POINT = 0
) (
    input  wire                       clk,
    input  wire                       rst,
    input  wire [LANES*(8+SHIFT)-1:0] in_data,
    input  wire                       in_valid,
    output wire                       in_ready,
    output wire [        LANES*8-1:0] out_data,
    output wire                       out_valid,
    input  wire                       out_ready
);
  localparam [SHIFT-1:0] HALF = 1 << (SHIFT - 1);

  wire [LANES*8-1:0] means;

  genvar l;
  generate
    for (l = 0; l < LANES; l = l + 1) begin : lane
      wire [      7:0] whole;
      wire [SHIFT-1:0] fraction;
      assign {whole, fraction} = in_data[l*(8+SHIFT)+:8+SHIFT];

      wire positive = $signed({1'b0, whole}) >= $signed(ZERO_POINT[8:0]);
      wire round_up = fraction == HALF ? positive : fraction[SHIFT-1];
      assign means[l*8+:8] = whole + {7'd0, round_up};
    end
  endgenerate

  convloom_skid #(.WIDTH(LANES * 8)) skid (
      .clk(clk), .rst(rst),
      .in_data(means), .in_valid(in_valid), .in_ready(in_ready),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
