// The 32-bit sums of one column, in two halves: the array adds to one while the other is stored.
module convloom_systolic_accumulator #(
    parameter PARTIAL_BITS = 21,
    parameter SUM_ABITS    = 9
) (
    input  wire                    clk,

    // What to do with the partial sum that comes two cycles later: {adds, clears, half, address}.
    input  wire [SUM_ABITS+2:0]    order_in,
    output reg  [SUM_ABITS+2:0]    order,  // a cycle later, for the next pair of columns
    input  wire [PARTIAL_BITS-1:0] partial,

    input  wire [SUM_ABITS:0]      store_address,
    output wire [31:0]             stored  // two cycles after its address
);
  localparam ADDS = SUM_ABITS + 2, CLEARS = SUM_ABITS + 1, HALF = SUM_ABITS;

  // An order reads its sum, waits for it, adds and writes, in a cycle each.
  reg [SUM_ABITS+2:0] adding, writing;
  reg [31:0]          total;

  genvar h;
  generate
    for (h = 0; h < 2; h = h + 1) begin : half
      wire        is_adding = order_in[ADDS] && order_in[HALF] == h;
      wire [31:0] read_data;
      reg  [31:0] value;

      convloom_ram #(.WIDTH(32), .DEPTH(1 << SUM_ABITS)) ram (
        .clk(clk),
        .write(writing[ADDS] && writing[HALF] == h),
        .write_address(writing[HALF-1:0]), .write_data(total),
        .read(1'b1),
        .read_address(is_adding ? order_in[HALF-1:0] : store_address[HALF-1:0]),
        .read_data(read_data)
      );
      always @(posedge clk) value <= read_data;
    end
  endgenerate

  wire [31:0] so_far = adding[CLEARS] ? 32'd0 : adding[HALF] ? half[1].value : half[0].value;
  wire        unused = writing[CLEARS];

  // Other columns hold the same orders. Merged, one register would drive RAMs all over the chip.
  (* keep *) always @(posedge clk) {order, adding, writing} <= {order_in, order, adding};
  always @(posedge clk) total <= so_far + {{32-PARTIAL_BITS{partial[PARTIAL_BITS-1]}}, partial};

  assign stored = store_address[HALF] ? half[1].value : half[0].value;
endmodule
