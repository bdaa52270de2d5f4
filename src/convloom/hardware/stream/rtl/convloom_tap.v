// One read port of convloom_window: a copy of its ring buffer, and the padding around the picture.
// Three stages that move on `advance` make the address, and two that move on `fetch` read it.
module convloom_tap #(
    parameter LANES = 1,
    parameter DEPTH = 4,
    parameter BITS = 4,
    parameter integer BOTTOM = 0, RIGHT = 0,  // the last row and column, in words
    parameter PADDED = 0,  // whether any position lies outside the picture
    parameter integer PAD_CODE = 0,
    parameter REPLICATE = 0
) (
    input  wire                     clk,
    input  wire                     write,
    input  wire [$clog2(DEPTH)-1:0] write_address,
    input  wire [      LANES*8-1:0] write_data,
    input  wire                     advance,
    input  wire [         BITS-1:0] y,
    input  wire [         BITS-1:0] x,
    input  wire [$clog2(DEPTH)-1:0] base_2,  // added to y + x, two stages after them
    input  wire                     fetch,
    output reg  [      LANES*8-1:0] data
);
  localparam RING_BITS = $clog2(DEPTH);
  localparam CLAMPED = PADDED != 0 && REPLICATE != 0;
  localparam FILLED = PADDED != 0 && REPLICATE == 0;

  function [RING_BITS-1:0] clamp(input [BITS-1:0] position, input [BITS-1:0] last);
    clamp = position[BITS-1] ? 0 : position > last ? last[RING_BITS-1:0] : position[RING_BITS-1:0];
  endfunction

  reg [BITS-1:0] y_1, x_1;
  reg [RING_BITS-1:0] y_2, x_2, address_3;
  reg outside_2, outside_3, outside_4;
  wire [LANES*8-1:0] word;

  always @(posedge clk)
    if (advance) begin
      y_1       <= y;
      x_1       <= x;

      y_2       <= CLAMPED ? clamp(y_1, BOTTOM[BITS-1:0]) : y_1[RING_BITS-1:0];
      x_2       <= CLAMPED ? clamp(x_1, RIGHT[BITS-1:0]) : x_1[RING_BITS-1:0];
      // Read as unsigned, a negative position is too large as well.
      outside_2 <= FILLED && (y_1 > BOTTOM[BITS-1:0] || x_1 > RIGHT[BITS-1:0]);

      address_3 <= base_2 + y_2 + x_2;
      outside_3 <= outside_2;
    end

  convloom_ram #(.WIDTH(LANES * 8), .DEPTH(DEPTH)) ring (
      .clk(clk),
      .write(write), .write_address(write_address), .write_data(write_data),
      .read(fetch), .read_address(address_3), .read_data(word)
  );

  always @(posedge clk)
    if (fetch) begin
      outside_4 <= outside_3;
      data      <= outside_4 ? {LANES{PAD_CODE[7:0]}} : word;
    end
endmodule
