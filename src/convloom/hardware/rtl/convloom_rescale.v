// Turns a sum into an 8-bit code, with no multiplier:
//
//     code = clamp(floor((sum * 2^shift + offset) / divisor), 0, 255)
//
// `offset` holds the bias, the zero points and the half that rounds to nearest. A clamped quotient
// has eight bits, so long division takes eight compare-and-subtract steps.
// All inputs are taken together, one set a cycle, and the code comes 12 enabled cycles later.
module convloom_rescale #(
    parameter SUM_BITS = 32,  // `sum` and `offset` are two's complement
    parameter SHIFT_BITS = 5,
    parameter DIVISOR_BITS = 13,
    parameter WIDTH = 33  // of the dividend: at least SUM_BITS, and at least DIVISOR_BITS + 9
) (
    input  wire                    clk,
    input  wire                    rst,
    input  wire                    enable,
    input  wire                    in_valid,
    input  wire [    SUM_BITS-1:0] sum,
    input  wire [  SHIFT_BITS-1:0] shift,
    input  wire [       WIDTH-1:0] offset,
    input  wire [DIVISOR_BITS-1:0] divisor,
    output wire                    out_valid,
    output reg  [             7:0] code
);
  localparam D = DIVISOR_BITS;

  // A number in the middle of long division. On the right, the quotient's bits move in as the
  // dividend's low byte moves out into the remainder on the left.
  function [D+7:0] divide_step(input [D+7:0] number, input [D-1:0] by);
    reg [D:0] trial;
    begin
      trial = number[D+7:7] - {1'b0, by};
      divide_step = trial[D] ? {number[D+6:0], 1'b0} : {trial[D-1:0], number[6:0], 1'b1};
    end
  endfunction

  reg [WIDTH-1:0] shifted, addend, dividend;
  reg [D-1:0] divisor_1, divisor_2;
  reg under, over;

  always @(posedge clk)
    if (enable) begin
      shifted   <= {{(WIDTH - SUM_BITS) {sum[SUM_BITS-1]}}, sum} << shift;
      addend    <= offset;
      divisor_1 <= divisor;

      dividend  <= shifted + addend;
      divisor_2 <= divisor_1;

      under     <= dividend[WIDTH-1];
      over      <= dividend[WIDTH-1:8] >= {{(WIDTH - 8 - D) {1'b0}}, divisor_2};
    end

  genvar i;
  generate
    for (i = 0; i <= 8; i = i + 1) begin : step
      reg [D+7:0] number;
      reg [D-1:0] by;
      if (i == 0) begin : start
        always @(posedge clk) if (enable) {number, by} <= {dividend[D+7:0], divisor_2};
      end else begin : next
        always @(posedge clk)
          if (enable) {number, by} <= {divide_step(step[i-1].number, step[i-1].by), step[i-1].by};
      end
    end
  endgenerate

  wire too_low, too_high;
  wire unused_remainder = &{step[8].number[D+7:8], step[8].by};

  convloom_delay #(.WIDTH(2), .CYCLES(8)) limits (
      .clk(clk), .rst(1'b0), .enable(enable), .in({under, over}), .out({too_low, too_high})
  );
  convloom_delay #(.CYCLES(12)) valid (
      .clk(clk), .rst(rst), .enable(enable), .in(in_valid), .out(out_valid)
  );

  always @(posedge clk)
    if (enable) code <= too_low ? 8'd0 : too_high ? 8'd255 : step[8].number[7:0];
endmodule
