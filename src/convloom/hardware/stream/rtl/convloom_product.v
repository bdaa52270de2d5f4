// Joins two streams of codes into sums, (a - ZERO_A) * (b - ZERO_B), for convloom_requantize.
module convloom_product #(
    parameter LANES = 1,
    parameter integer ZERO_A = 0, ZERO_B = 0,
    parameter BITS = 17  // of a sum, and no more than this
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

  genvar l;
  generate
    for (l = 0; l < LANES; l = l + 1) begin : lane
      wire [16:0] product;
      wire        unused_bits = &product;

      convloom_gate gate (
          .clk(clk), .enable(advance), .codes({b_data[l*8+:8], a_data[l*8+:8]}),
          .zeros({ZERO_B[7:0], ZERO_A[7:0]}), .product(product)
      );
      assign sums[l*BITS+:BITS] = product[BITS-1:0];
    end
  endgenerate

  convloom_delay #(.CYCLES(6)) beside_gates (
      .clk(clk), .rst(rst), .enable(advance), .in(a_valid && b_valid), .out(sums_valid)
  );

  convloom_skid #(.WIDTH(LANES * BITS)) skid (
      .clk(clk), .rst(rst),
      .in_data(sums), .in_valid(sums_valid), .in_ready(advance),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
