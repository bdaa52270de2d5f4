// The sum of TERMS values, modulo 2^WIDTH, or the greatest of them, unsigned.
// Each level of the tree is a register, so the result takes $clog2(TERMS) enabled cycles.
module convloom_tree #(
    parameter TERMS   = 2,
    parameter WIDTH   = 8,
    parameter MAXIMUM = 0
) (
    input  wire                   clk,
    input  wire                   enable,
    input  wire [TERMS*WIDTH-1:0] terms,
    output wire [      WIDTH-1:0] result
);
  localparam LEAVES = 1 << $clog2(TERMS);

  // Node n combines nodes 2n and 2n + 1. Spare leaves are zero, and synthesis prunes them.
  wire [WIDTH-1:0] node[1:2*LEAVES-1];
  wire unused_by_one_term = &{clk, enable, MAXIMUM != 0};

  genvar n;
  generate
    for (n = 0; n < LEAVES; n = n + 1) begin : leaf
      assign node[LEAVES+n] = n < TERMS ? terms[n%TERMS*WIDTH+:WIDTH] : {WIDTH{1'b0}};
    end

    for (n = 1; n < LEAVES; n = n + 1) begin : branch
      wire [WIDTH-1:0] left = node[2*n], right = node[2*n+1];
      reg  [WIDTH-1:0] value;
      always @(posedge clk)
        if (enable) value <= MAXIMUM != 0 ? (left > right ? left : right) : left + right;
      assign node[n] = value;
    end
  endgenerate

  assign result = node[1];
endmodule
