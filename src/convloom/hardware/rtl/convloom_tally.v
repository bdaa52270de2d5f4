// A counter whose value does not matter: `last` marks every COUNT-th step.
module convloom_tally #(
    parameter COUNT = 2
) (
    input  wire clk,
    input  wire rst,
    input  wire step,
    output wire last
);
  wire [$clog2(COUNT + 1)-1:0] unused_value;

  convloom_counter #(.COUNT(COUNT), .WIDTH($clog2(COUNT + 1))) counter (
      .clk(clk), .rst(rst), .step(step), .value(unused_value), .last(last)
  );
endmodule
