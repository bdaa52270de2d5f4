// One channel on the way out: a gate's product, rescale, activation table, and a pool's maximum.
module convloom_systolic_lane (
    input  wire        clk,
    input  wire        rst,

    input  wire        sets_scale,
    input  wire [50:0] scale,  // shift, divisor and offset
    input  wire        sets_entry,
    input  wire [7:0]  entry_index,
    input  wire [7:0]  entry,

    input  wire        busy,
    input  wire        looks_up,
    input  wire        multiplies,
    input  wire [15:0] zeros,
    input  wire [31:0] sum,
    input  wire        takes,  // 15 cycles after `sum`, or 21 if it multiplies, as is the next
    input  wire        opens_window,
    output reg  [7:0]  maximum
);
  reg [4:0]  shift;
  reg [12:0] divisor;
  reg [32:0] offset;
  always @(posedge clk) if (sets_scale) {shift, divisor, offset} <= scale;

  wire [16:0] product;
  reg  [31:0] total;

  convloom_gate gate (
    .clk(clk), .enable(1'b1), .codes(sum[15:0]), .zeros(zeros), .product(product)
  );
  always @(posedge clk) total <= multiplies ? {{15{product[16]}}, product} : sum;

  wire [7:0] code, read_data, plain;
  wire       unused_valid;

  convloom_rescale rescale (
    .clk(clk), .rst(rst), .enable(busy), .in_valid(1'b1),
    .sum(total), .shift(shift), .offset(offset), .divisor(divisor),
    .out_valid(unused_valid), .code(code)
  );
  convloom_ram #(.WIDTH(8), .DEPTH(256)) entries (
    .clk(clk),
    .write(sets_entry), .write_address(entry_index), .write_data(entry),
    .read(1'b1), .read_address(code), .read_data(read_data)
  );
  convloom_delay #(.WIDTH(8), .CYCLES(2)) bypass (
    .clk(clk), .rst(1'b0), .enable(1'b1), .in(code), .out(plain)
  );

  reg  [7:0] looked_up;
  wire [7:0] activation = looks_up ? looked_up : plain;

  always @(posedge clk) begin
    looked_up <= read_data;
    if (takes && (opens_window || activation > maximum)) maximum <= activation;
  end
endmodule
