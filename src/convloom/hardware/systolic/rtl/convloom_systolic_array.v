// ROWS x COLUMNS multipliers: a vector of ROWS activations times a matrix, every cycle.
//
// Columns go in pairs, which share their activations. Activations pass to the right and partial
// sums pass down: row r runs r cycles late and pair p runs p cycles late, so that data moves only
// between neighbours. The sums of pair p come out ROWS + 4 + p cycles after their vector went in.
//
// The next matrix is loaded while the current one is in use, and `swap` changes them over as it
// travels with a pass's first vector. Weights arrive a row at a time and follow the same diagonal
// wave. So a new matrix may start loading in the very cycle that `swap` takes over the previous one.
module convloom_systolic_array #(
    parameter ROWS             = 16,
    parameter COLUMNS          = 16,
    parameter LUT_COLUMNS      = 0,
    parameter PRODUCTS_PER_DSP = 1,
    parameter PARTIAL_BITS     = 20
) (
    input  wire                            clk,

    input  wire [8*ROWS-1:0]               vector,
    input  wire                            swap,         // this vector is the first of a new matrix

    input  wire [8*COLUMNS-1:0]            weights,
    input  wire [ROWS-1:0]                 weights_row,  // one-hot: the row that takes `weights`

    output wire [PARTIAL_BITS*COLUMNS-1:0] sums
);
  wire [8*ROWS-1:0] left_codes;
  wire [ROWS-1:0]   left_swaps;

  genvar r, p;
  generate
    for (r = 0; r < ROWS; r = r + 1) begin : left_edge
      convloom_delay #(.WIDTH(9), .CYCLES(r)) skew (
        .clk(clk), .rst(1'b0), .enable(1'b1),
        .in({swap, vector[8*r +: 8]}), .out({left_swaps[r], left_codes[8*r +: 8]})
      );
    end

    for (p = 0; p < COLUMNS / 2; p = p + 1) begin : pair
      wire [8*ROWS-1:0]  codes_in;
      reg  [8*ROWS-1:0]  codes;
      wire [ROWS-1:0]    swaps, loads;
      wire [15:0]        arriving;
      wire [16*ROWS-1:0] held;

      if (p == 0) begin : from_left_edge
        assign {codes_in, swaps, loads} = {left_codes, left_swaps, weights_row};
      end else begin : from_left
        reg [2*ROWS-1:0] passed;
        always @(posedge clk) passed <= {pair[p-1].swaps, pair[p-1].loads};
        assign {codes_in, swaps, loads} = {pair[p-1].codes, passed};
      end

      // Kept apart from the previous multiplier's registers, which must lie beside its DSPs.
      (* keep *) always @(posedge clk) codes <= codes_in;

      convloom_delay #(.WIDTH(16), .CYCLES(p)) skew (
        .clk(clk), .rst(1'b0), .enable(1'b1), .in(weights[16*p +: 16]), .out(arriving)
      );

      for (r = 0; r < ROWS; r = r + 1) begin : row
        reg [15:0] current, next;
        always @(posedge clk) begin
          if (swaps[r]) current <= next;
          if (loads[r]) next    <= arriving;
        end
        assign held[16*r +: 16] = current;
      end

      convloom_multiplier #(
        .DSPS(2 * p < LUT_COLUMNS ? 0 : 2 / PRODUCTS_PER_DSP), .TERMS(ROWS), .COPIES(1)
      ) multiplier (
        .clk(clk), .enable(1'b1),
        .codes(codes), .weights(held), .sums(sums[2*PARTIAL_BITS*p +: 2*PARTIAL_BITS])
      );
    end
  endgenerate
endmodule
