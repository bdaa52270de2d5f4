// Joins two streams of codes into sums, a * GAIN_A + b * GAIN_B, for convloom_requantize.
// The gains are constant bytes, so shifted copies go into an adder tree and no DSP is spent.
module convloom_add #(
    parameter LANES = 1,
    parameter GAIN_A = 1, GAIN_B = 1,
    parameter BITS = 18  // of a sum
) (
    input  wire                  clk,
    input  wire                  rst,
    input  wire [   LANES*8-1:0] a_data,
    input  wire                  a_valid,
    output wire                  a_ready,
    input  wire [   LANES*8-1:0] b_data,
    input  wire                  b_valid,
    output wire                  b_ready,
    output wire [LANES*BITS-1:0] out_data,
    output wire                  out_valid,
    input  wire                  out_ready
);
  wire [LANES*BITS-1:0] sums;
  wire advance, sums_valid;

  assign a_ready = advance && b_valid;
  assign b_ready = advance && a_valid;

  genvar l, i;
  generate
    for (l = 0; l < LANES; l = l + 1) begin : lane
      wire [   BITS-1:0] a = {{(BITS - 8) {1'b0}}, a_data[l*8+:8]};
      wire [   BITS-1:0] b = {{(BITS - 8) {1'b0}}, b_data[l*8+:8]};
      wire [16*BITS-1:0] copies;

      for (i = 0; i < 8; i = i + 1) begin : gain_bit
        assign copies[2*i*BITS+:BITS]     = (GAIN_A >> i) % 2 == 1 ? a << i : {BITS{1'b0}};
        assign copies[(2*i+1)*BITS+:BITS] = (GAIN_B >> i) % 2 == 1 ? b << i : {BITS{1'b0}};
      end

      convloom_tree #(.TERMS(16), .WIDTH(BITS)) tree (
          .clk(clk), .enable(advance), .terms(copies), .result(sums[l*BITS+:BITS])
      );
    end
  endgenerate

  convloom_delay #(.CYCLES(4)) beside_trees (
      .clk(clk), .rst(rst), .enable(advance), .in(a_valid && b_valid), .out(sums_valid)
  );

  convloom_skid #(.WIDTH(LANES * BITS)) skid (
      .clk(clk), .rst(rst),
      .in_data(sums), .in_valid(sums_valid), .in_ready(advance),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
