// The control of accumulators that each take STEPS values. A value reaches them DELAY enabled
// cycles after `in_valid`. They hold their results while `finished`.
module convloom_steps #(
    parameter STEPS = 2,
    parameter DELAY = 0
) (
    input  wire clk,
    input  wire rst,
    input  wire enable,
    input  wire in_valid,
    output wire accumulate,
    output reg  first,
    output reg  finished
);
  wire arriving, last;
  assign accumulate = arriving && enable;

  convloom_delay #(.CYCLES(DELAY)) on_the_way (
      .clk(clk), .rst(rst), .enable(enable), .in(in_valid), .out(arriving)
  );
  convloom_tally #(.COUNT(STEPS)) steps (.clk(clk), .rst(rst), .step(accumulate), .last(last));

  always @(posedge clk)
    if (rst) begin
      first    <= 1'b1;
      finished <= 1'b0;
    end else if (enable) begin
      if (arriving) first <= last;
      finished <= arriving && last;
    end
endmodule
