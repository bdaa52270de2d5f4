// ROWS x COLUMNS processing elements: a vector of ROWS activations times a matrix, every cycle.
//
// Row r runs r cycles late and column c runs c cycles late, so that data moves only between
// neighbours. The sum of column c comes out ROWS + 2 + c cycles after its vector went in.
//
// Weights arrive a row at a time and follow the same diagonal wave. So a new matrix may start
// loading in the very cycle that `swap` takes over the previous one.
module convloom_systolic_array #(
    parameter ROWS         = 16,
    parameter COLUMNS      = 16,
    parameter PARTIAL_BITS = 21
) (
    input  wire                            clk,

    input  wire [8*ROWS-1:0]               vector,
    input  wire                            swap,         // this vector is the first of a new matrix

    input  wire [8*COLUMNS-1:0]            weights,
    input  wire [ROWS-1:0]                 weights_row,  // one-hot: the row that takes `weights`

    output wire [PARTIAL_BITS*COLUMNS-1:0] sums
);
  genvar r, c;
  generate
    for (c = 0; c < COLUMNS; c = c + 1) begin : top_edge
      wire [7:0] weight;
      convloom_delay #(.WIDTH(8), .CYCLES(c)) skew (
        .clk(clk), .rst(1'b0), .enable(1'b1), .in(weights[8*c +: 8]), .out(weight)
      );
    end

    for (r = 0; r < ROWS; r = r + 1) begin : row
      for (c = 0; c < COLUMNS; c = c + 1) begin : column
        wire [7:0]              x_in, x;
        wire                    swap_in, swap_out, load_in, load_out;
        wire [PARTIAL_BITS-1:0] sum_in, sum;

        if (c == 0) begin : from_left_edge
          convloom_delay #(.WIDTH(9), .CYCLES(r)) skew (
            .clk(clk), .rst(1'b0), .enable(1'b1),
            .in({swap, vector[8*r +: 8]}), .out({swap_in, x_in})
          );
          assign load_in = weights_row[r];
        end else begin : from_left
          assign x_in    = column[c-1].x;
          assign swap_in = column[c-1].swap_out;
          assign load_in = column[c-1].load_out;
        end

        if (r == 0) begin : from_top_edge
          assign sum_in = {PARTIAL_BITS{1'b0}};
        end else begin : from_above
          assign sum_in = row[r-1].column[c].sum;
        end

        convloom_systolic_pe #(.PARTIAL_BITS(PARTIAL_BITS)) pe (
          .clk(clk),
          .x_in(x_in), .swap_in(swap_in), .load_in(load_in),
          .x(x), .swap(swap_out), .load(load_out),
          .weight_in(top_edge[c].weight), .sum_in(sum_in), .sum(sum)
        );

        if (c == COLUMNS - 1) begin : right_edge
          wire unused = &{x, swap_out, load_out};
        end
        if (r == ROWS - 1) begin : bottom_edge
          assign sums[PARTIAL_BITS*c +: PARTIAL_BITS] = sum;
        end
      end
    end
  endgenerate
endmodule
