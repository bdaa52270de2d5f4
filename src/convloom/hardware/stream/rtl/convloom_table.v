// Any function of one code: sigmoid, tanh, LeakyReLU, or the normalisation of raw pixels.
//
// FILE holds 256 entries for each of TABLES functions, and every lane has a copy of it. Where there
// are several, as one for each channel, CHOICES_FILE says which applies to each lane of each beat.
module convloom_table #(
    parameter LANES = 1,
    parameter TABLES = 1,
    parameter FILE = "",
    parameter WORDS = 1,  // beats until the choices repeat
    parameter CHOICES_FILE = ""
) (
    input  wire               clk,
    input  wire               rst,
    input  wire [LANES*8-1:0] in_data,
    input  wire               in_valid,
    output wire               in_ready,
    output wire [LANES*8-1:0] out_data,
    output wire               out_valid,
    input  wire               out_ready
);
  localparam CHOICE_BITS = $clog2(TABLES);
  localparam ADDRESS_BITS = CHOICE_BITS + 8;

  wire [LANES*ADDRESS_BITS-1:0] addresses;
  wire [           LANES*8-1:0] entries;
  wire                          entries_valid;

  genvar l;
  generate
    if (TABLES == 1) begin : single
      wire unused_choices = WORDS == 1 && CHOICES_FILE == "";
      assign addresses = in_data;
    end else begin : chosen
      wire [LANES*CHOICE_BITS-1:0] choices;
      wire [          LANES*8-1:0] codes;

      convloom_sequence #(.WIDTH(LANES * CHOICE_BITS), .WORDS(WORDS), .FILE(CHOICES_FILE)) rom (
          .clk(clk), .rst(rst), .enable(in_ready), .next(in_valid), .data(choices)
      );
      convloom_delay #(.WIDTH(LANES * 8), .CYCLES(2)) beside_rom (
          .clk(clk), .rst(1'b0), .enable(in_ready), .in(in_data), .out(codes)
      );
      for (l = 0; l < LANES; l = l + 1) begin : lane
        wire [CHOICE_BITS-1:0] choice = choices[l*CHOICE_BITS+:CHOICE_BITS];
        assign addresses[l*ADDRESS_BITS+:ADDRESS_BITS] = {choice, codes[l*8+:8]};
      end
    end

    for (l = 0; l < LANES; l = l + 1) begin : lane
      convloom_rom #(.WIDTH(8), .DEPTH(TABLES * 256), .FILE(FILE)) rom (
          .clk(clk), .enable(in_ready),
          .address(addresses[l*ADDRESS_BITS+:ADDRESS_BITS]), .data(entries[l*8+:8])
      );
    end
  endgenerate

  convloom_delay #(.CYCLES(TABLES == 1 ? 2 : 4)) beside_roms (
      .clk(clk), .rst(rst), .enable(in_ready), .in(in_valid), .out(entries_valid)
  );

  convloom_skid #(.WIDTH(LANES * 8)) skid (
      .clk(clk), .rst(rst),
      .in_data(entries), .in_valid(entries_valid), .in_ready(in_ready),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
