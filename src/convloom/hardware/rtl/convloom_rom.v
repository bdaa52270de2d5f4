// A ROM filled from a hex file. Data comes two enabled cycles after the address: block RAM is slow
// to answer, and the second register keeps that out of the path that follows.
module convloom_rom #(
    parameter WIDTH = 8,
    parameter DEPTH = 256,
    parameter FILE = "",
    parameter ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1
) (
    input  wire                    clk,
    input  wire                    enable,
    input  wire [ADDRESS_BITS-1:0] address,
    output reg  [       WIDTH-1:0] data
);
  reg [WIDTH-1:0] word;

  generate
    // Left to itself, Yosys makes a deep and wide ROM of far more LUTs than it had counted on.
    if (DEPTH > 64 && DEPTH * WIDTH > 4096) begin : in_block_ram
      (* rom_style = "block" *) reg [WIDTH-1:0] words[0:DEPTH-1];
      initial if (FILE != "") $readmemh(FILE, words);
      always @(posedge clk) if (enable) word <= words[address];
    end else begin : anywhere
      reg [WIDTH-1:0] words[0:DEPTH-1];
      initial if (FILE != "") $readmemh(FILE, words);
      always @(posedge clk) if (enable) word <= words[address];
    end
  endgenerate

  always @(posedge clk) if (enable) data <= word;
endmodule
