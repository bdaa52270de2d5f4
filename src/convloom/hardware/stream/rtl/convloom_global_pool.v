// The sum or the maximum of each channel over a whole picture. It stores no pixels, only a running
// result for each channel, and those go out as the last pixel comes in.
module convloom_global_pool #(
    parameter LANES = 1,
    parameter WORDS = 1,  // beats in a pixel
    parameter PIXELS = 4,
    parameter MAXIMUM = 0,
    parameter BITS = 8  // of a result
) (
    input  wire                  clk,
    input  wire                  rst,
    input  wire [   LANES*8-1:0] in_data,
    input  wire                  in_valid,
    output wire                  in_ready,
    output wire [LANES*BITS-1:0] out_data,
    output wire                  out_valid,
    input  wire                  out_ready
);
  localparam ADDRESS_BITS = WORDS > 1 ? $clog2(WORDS) : 1;

  reg  [  LANES*BITS-1:0] running[0:WORDS-1];
  wire [  LANES*BITS-1:0] results;
  wire [ADDRESS_BITS-1:0] word;
  wire last_word, last_pixel;
  reg first_pixel;
  wire taken = in_valid && in_ready;

  convloom_counter #(.COUNT(WORDS)) words (
      .clk(clk), .rst(rst), .step(taken), .value(word), .last(last_word)
  );
  convloom_tally #(.COUNT(PIXELS)) pixels (
      .clk(clk), .rst(rst), .step(taken && last_word), .last(last_pixel)
  );

  always @(posedge clk)
    if (rst) first_pixel <= 1'b1;
    else if (taken && last_word) first_pixel <= last_pixel;

  always @(posedge clk) if (taken) running[word] <= results;

  genvar l;
  generate
    for (l = 0; l < LANES; l = l + 1) begin : lane
      wire [BITS-1:0] code = {{(BITS - 8) {1'b0}}, in_data[l*8+:8]};
      wire [BITS-1:0] so_far = first_pixel ? {BITS{1'b0}} : running[word][l*BITS+:BITS];
      assign results[l*BITS+:BITS] = MAXIMUM == 0 ? so_far + code : so_far > code ? so_far : code;
    end
  endgenerate

  convloom_skid #(.WIDTH(LANES * BITS)) skid (
      .clk(clk), .rst(rst),
      .in_data(results), .in_valid(in_valid && last_pixel), .in_ready(in_ready),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
