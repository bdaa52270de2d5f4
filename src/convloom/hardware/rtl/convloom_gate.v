// The product of two tensors' values: (a - zero of a) * (b - zero of b), six enabled cycles later.
// A gate has one product for each value, which is too few to be worth a DSP.
module convloom_gate (
    input  wire        clk,
    input  wire        enable,
    input  wire [15:0] codes,  // a in the low byte, as in the next
    input  wire [15:0] zeros,
    output wire [16:0] product
);
  // The first factor gives its sign to the second, whose nine bits then make two weights.
  reg  [8:0]  a, b, factor;
  reg  [7:0]  size;
  wire [31:0] parts;

  always @(posedge clk)
    if (enable) begin
      a      <= {1'b0, codes[7:0]} - {1'b0, zeros[7:0]};
      b      <= {1'b0, codes[15:8]} - {1'b0, zeros[15:8]};
      size   <= a[8] ? -a[7:0] : a[7:0];
      factor <= a[8] ? -b : b;
    end

  convloom_multiplier #(.DSPS(0)) multiplier (
    .clk(clk), .enable(enable),
    .codes(size), .weights({7'd0, factor[0], factor[8:1]}), .sums(parts)
  );

  assign product = {parts[15:0], 1'b0} + {9'd0, parts[23:16]};
  wire   unused  = &parts[31:24];
endmodule
