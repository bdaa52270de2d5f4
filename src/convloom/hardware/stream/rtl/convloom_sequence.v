// A ROM that is read in order, round and round. The word for a cycle with `next` comes two enabled
// cycles later.
module convloom_sequence #(
    parameter WIDTH = 8,
    parameter WORDS = 2,
    parameter FILE = ""
) (
    input  wire             clk,
    input  wire             rst,
    input  wire             enable,
    input  wire             next,
    output wire [WIDTH-1:0] data
);
  localparam ADDRESS_BITS = WORDS > 1 ? $clog2(WORDS) : 1;

  wire [ADDRESS_BITS-1:0] address;
  wire                    unused_last;

  convloom_counter #(.COUNT(WORDS)) addresses (
      .clk(clk), .rst(rst), .step(enable && next), .value(address), .last(unused_last)
  );
  convloom_rom #(.WIDTH(WIDTH), .DEPTH(WORDS), .FILE(FILE)) rom (
      .clk(clk), .enable(enable), .address(address), .data(data)
  );
endmodule
