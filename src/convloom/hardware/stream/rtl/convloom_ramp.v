// A piecewise-linear sigmoid from shifts, adds and a clamp:
//
//     y = clamp(floor((x * (2^COARSE + SIGN * 2^FINE) + OFFSET) / 2^SHIFT), LOW, HIGH)
//
// It takes the place of a table whose 256 entries it reproduces.
module convloom_ramp #(
    parameter LANES = 1,
    parameter COARSE = 0, FINE = 0,
    parameter SIGN = 0,  // 1, -1, or 0 for a slope that is a power of two
    parameter integer OFFSET = 0,
    parameter SHIFT = 0,
    parameter integer LOW = 0, HIGH = 255,
    parameter BITS = 10  // of the line before its shift, sign included: at least SHIFT + 9
) (
    input  wire               clk,
    input  wire               rst,
    input  wire [LANES*8-1:0] in_data,
    input  wire               in_valid,
    output wire               in_ready,
    output wire [LANES*8-1:0] out_data,
    output wire               out_valid,
    input  wire               out_ready
);
  wire [LANES*8-1:0] codes;
  wire               codes_valid;

  genvar l;
  generate
    for (l = 0; l < LANES; l = l + 1) begin : lane
      wire [BITS-1:0] x = {{(BITS - 8) {1'b0}}, in_data[l*8+:8]};
      wire [BITS-1:0] fine = SIGN == 0 ? {BITS{1'b0}} : x << FINE;
      reg  [BITS-1:0] sloped;
      reg signed [BITS-1:0] y;

      always @(posedge clk)
        if (in_ready) begin
          sloped <= SIGN < 0 ? (x << COARSE) - fine : (x << COARSE) + fine;
          y      <= $signed(sloped + OFFSET[BITS-1:0]) >>> SHIFT;
        end

      assign codes[l*8+:8] = y < $signed(LOW[BITS-1:0]) ? LOW[7:0] :
                             y > $signed(HIGH[BITS-1:0]) ? HIGH[7:0] : y[7:0];
    end
  endgenerate

  convloom_delay #(.CYCLES(2)) beside_lanes (
      .clk(clk), .rst(rst), .enable(in_ready), .in(in_valid), .out(codes_valid)
  );

  convloom_skid #(.WIDTH(LANES * 8)) skid (
      .clk(clk), .rst(rst),
      .in_data(codes), .in_valid(codes_valid), .in_ready(in_ready),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
