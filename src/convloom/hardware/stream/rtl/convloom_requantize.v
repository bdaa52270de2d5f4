// Turns a stream of sums into codes, LANES at a time, each channel by its own settings.
// A word of the ROM holds {offset, shift, divisor} for each lane of one beat, lane 0 lowest.
module convloom_requantize #(
    parameter LANES = 1,
    parameter WORDS = 1,  // beats until the settings repeat
    parameter SUM_BITS = 24, OFFSET_BITS = 24, SHIFT_BITS = 1, DIVISOR_BITS = 13,
    parameter FILE = ""
) (
    input  wire                      clk,
    input  wire                      rst,
    input  wire [LANES*SUM_BITS-1:0] in_data,
    input  wire                      in_valid,
    output wire                      in_ready,
    output wire [       LANES*8-1:0] out_data,
    output wire                      out_valid,
    input  wire                      out_ready
);
  localparam SETTING_BITS = OFFSET_BITS + SHIFT_BITS + DIVISOR_BITS;

  wire [LANES*SETTING_BITS-1:0] settings;
  wire [    LANES*SUM_BITS-1:0] sums;
  wire                          sums_valid;
  wire [           LANES*8-1:0] codes;
  wire [             LANES-1:0] codes_valid;

  convloom_sequence #(.WIDTH(LANES * SETTING_BITS), .WORDS(WORDS), .FILE(FILE)) rom (
      .clk(clk), .rst(rst), .enable(in_ready), .next(in_valid), .data(settings)
  );
  convloom_delay #(.WIDTH(LANES * SUM_BITS), .CYCLES(2)) data_beside_rom (
      .clk(clk), .rst(1'b0), .enable(in_ready), .in(in_data), .out(sums)
  );
  convloom_delay #(.CYCLES(2)) valid_beside_rom (
      .clk(clk), .rst(rst), .enable(in_ready), .in(in_valid), .out(sums_valid)
  );

  genvar l;
  generate
    for (l = 0; l < LANES; l = l + 1) begin : lane
      wire [ OFFSET_BITS-1:0] offset;
      wire [  SHIFT_BITS-1:0] shift;
      wire [DIVISOR_BITS-1:0] divisor;
      assign {offset, shift, divisor} = settings[l*SETTING_BITS+:SETTING_BITS];

      convloom_rescale #(
          .SUM_BITS(SUM_BITS), .SHIFT_BITS(SHIFT_BITS), .DIVISOR_BITS(DIVISOR_BITS),
          .WIDTH(OFFSET_BITS)
      ) rescale (
          .clk(clk), .rst(rst), .enable(in_ready),
          .in_valid(sums_valid), .sum(sums[l*SUM_BITS+:SUM_BITS]),
          .shift(shift), .offset(offset), .divisor(divisor),
          .out_valid(codes_valid[l]), .code(codes[l*8+:8])
      );
    end
  endgenerate

  convloom_skid #(.WIDTH(LANES * 8)) skid (
      .clk(clk), .rst(rst),
      .in_data(codes), .in_valid(&codes_valid), .in_ready(in_ready),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
