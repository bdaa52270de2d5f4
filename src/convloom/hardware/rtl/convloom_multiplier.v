// Multiplies unsigned codes by two sets of signed weights, and adds up each set's TERMS products.
//
// The operands of term t are due t enabled cycles after those of term 0, and both sums come
// TERMS + 3 enabled cycles after those. With one term, it is a pair of multipliers.
// DSPS, the DSP blocks that a term takes, changes what it is made of and nothing else:
//
//     2  a DSP for each product
//     1  both products in one DSP, which must multiply 25 bits by 9, as a DSP48 does
//     0  LUTs alone
//
// Yosys leaves an ECP5's DSP without registers, and merges the equal ones that feed two DSPs, which
// may then lie a chip apart. COPIES keeps a register of the code for each.
module convloom_multiplier #(
    parameter DSPS     = 2,
    parameter TERMS    = 1,
    parameter COPIES   = 0,
    parameter SUM_BITS = 16 + $clog2(TERMS)  // follows from TERMS
) (
    input  wire                  clk,
    input  wire                  enable,
    input  wire [ 8*TERMS-1:0]   codes,
    input  wire [16*TERMS-1:0]   weights,  // term by term, the first set's in the low byte
    output reg  [2*SUM_BITS-1:0] sums      // two's complement, the first set's lowest
);
  wire unused_outside_attributes = COPIES != 0;

  // Products are widened after their register, or Yosys may leave the adder out of the DSP.
  genvar s, d, t;
  generate
    if (DSPS == 2) begin : plain
      localparam BITS = SUM_BITS < 17 ? SUM_BITS : 17;

      for (s = 0; s < 2; s = s + 1) begin : set
        for (t = 0; t < TERMS; t = t + 1) begin : term
          reg         [7:0]          code;
          reg  signed [7:0]          weight;
          // Vivado, Quartus and Synplify may otherwise make so small a product of LUTs.
          (* use_dsp = "yes", multstyle = "dsp", syn_multstyle = "block_mult" *)
          reg  signed [BITS-1:0]     product;
          reg  signed [SUM_BITS-1:0] sum;
          wire signed [SUM_BITS-1:0] so_far;

          if (t == 0) begin : first
            assign so_far = 0;
          end else begin : next
            assign so_far = term[t-1].sum;
          end

          (* keep = COPIES *) always @(posedge clk) if (enable) code <= codes[8*t +: 8];
          always @(posedge clk)
            if (enable) begin
              weight  <= weights[16*t+8*s +: 8];
              product <= $signed({1'b0, code}) * weight;
              sum     <= so_far + {{SUM_BITS-BITS{product[BITS-1]}}, product};
            end
        end
        always @(posedge clk) if (enable) sums[SUM_BITS*s +: SUM_BITS] <= term[TERMS-1].sum;
      end

    // The DSPs add up code * (high * 2^16 + low). The low sum outgrows its 16 bits and spills into
    // the high one, so `wraps` counts the spills. A product is under 2^15 in size and has its
    // weight's sign, so bit 15 before and after each addition tells whether there was one.
    end else if (DSPS == 1) begin : paired
      localparam BITS = SUM_BITS < 18 ? SUM_BITS + 16 : 34;
      localparam WRAP_BITS = TERMS > 1 ? $clog2(TERMS) : 1;
      localparam [WRAP_BITS-1:0] ONE = 1;

      for (t = 0; t < TERMS; t = t + 1) begin : term
        wire        [7:0]           low = weights[16*t +: 8], high = weights[16*t+8 +: 8];
        reg         [7:0]           code;
        reg  signed [24:0]          both;
        (* use_dsp = "yes" *)
        reg  signed [BITS-1:0]      product;
        reg  signed [SUM_BITS+15:0] sum;
        wire signed [SUM_BITS+15:0] so_far;
        reg         [2:0]           falls;
        reg                         was_high;
        wire        [WRAP_BITS-1:0] wraps_so_far;

        if (t == 0) begin : first
          assign so_far       = 0;
          assign wraps_so_far = 0;
        end else begin : next
          reg [WRAP_BITS-1:0] held;
          always @(posedge clk) if (enable) held <= term[t-1].wraps;
          assign so_far       = term[t-1].sum;
          assign wraps_so_far = held;
        end

        always @(posedge clk)
          if (enable) begin
            code     <= codes[8*t +: 8];
            both     <= {{high[7], high} - {8'd0, low[7]}, {8{low[7]}}, low};
            product  <= $signed({1'b0, code}) * both;
            sum      <= so_far + {{SUM_BITS+16-BITS{product[BITS-1]}}, product};
            falls    <= {falls[1:0], low[7]};
            was_high <= so_far[15];
          end

        wire carries = !falls[2] && was_high && !sum[15];
        wire borrows = falls[2] && !was_high && sum[15];
        wire [WRAP_BITS-1:0] wraps = wraps_so_far + ({WRAP_BITS{borrows}} | (carries ? ONE : 0));
      end

      wire [SUM_BITS+15:0]  total   = term[TERMS-1].sum;
      wire [WRAP_BITS-1:0]  spills  = term[TERMS-1].wraps;
      wire [WRAP_BITS+15:0] low_sum = {spills, total[15:0]};
      wire                  unused  = low_sum[WRAP_BITS+15];

      always @(posedge clk)
        if (enable)
          sums <= {total[16 +: SUM_BITS] - {{SUM_BITS-WRAP_BITS{spills[WRAP_BITS-1]}}, spills},
                   low_sum[SUM_BITS-1:0]};

    // A weight is four Booth digits from -2 to 2, and each digit has its own running sum. A bit of
    // that sum then depends on six others, which is one LUT beside a carry chain. Each term adds
    // 512 too, so that no sign has to be extended.
    end else begin : logic_only
      localparam DIGIT_BITS = 10 + $clog2(TERMS);
      localparam integer EXCESS = (1 + 4 + 16 + 64) * 512 * TERMS;

      for (t = 0; t < TERMS; t = t + 1) begin : operands
        reg [7:0]  code;
        reg [15:0] pair;
        always @(posedge clk) if (enable) {code, pair} <= {codes[8*t +: 8], weights[16*t +: 16]};
      end

      for (s = 0; s < 2; s = s + 1) begin : set
        for (d = 0; d < 4; d = d + 1) begin : digit
          for (t = 0; t < TERMS; t = t + 1) begin : term
            localparam BITS = 10 + $clog2(t + 1);
            wire [7:0] code = operands[t].code;
            wire [2:0] bits = {operands[t].pair[8*s+2*d +: 2],
                               d > 0 && operands[t].pair[d > 0 ? 8*s+2*d-1 : 0]};
            wire [8:0] size = bits[1] != bits[0] ? {1'b0, code}
                            : bits[2] != bits[1] ? {code, 1'b0} : 9'd0;
            wire       adds = !bits[2];
            reg  [BITS-1:0] sum;
            wire [BITS-1:0] so_far;

            if (t == 0) begin : first
              assign so_far = 0;
            end else begin : next
              assign so_far = {{$clog2(t + 1) - $clog2(t){1'b0}}, term[t-1].sum};
            end

            // The opposite is subtracted, since Yosys may swap the operands of an addition, and
            // then needs two LUTs a bit.
            wire [BITS:0] result = {so_far, 1'b0} - {{BITS-10{1'b1}}, !adds, size ^ {9{adds}}, adds};
            wire          unused = result[0];
            always @(posedge clk) if (enable) sum <= result[BITS:1];
          end
          wire [SUM_BITS-1:0] total = {{SUM_BITS-DIGIT_BITS{1'b0}}, term[TERMS-1].sum};
        end

        reg [SUM_BITS-1:0] low, high;
        always @(posedge clk)
          if (enable) begin
            low  <= digit[0].total + (digit[1].total << 2);
            high <= digit[2].total + (digit[3].total << 2);
            sums[SUM_BITS*s +: SUM_BITS] <= low + (high << 4) - EXCESS[SUM_BITS-1:0];
          end
      end
    end
  endgenerate
endmodule
