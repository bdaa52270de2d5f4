// Gives every beat to two readers. Each takes it in its own time, and then the next beat comes.
module convloom_fork #(
    parameter LANES = 1
) (
    input  wire               clk,
    input  wire               rst,
    input  wire [LANES*8-1:0] in_data,
    input  wire               in_valid,
    output wire               in_ready,
    output wire [LANES*8-1:0] a_data,
    output wire               a_valid,
    input  wire               a_ready,
    output wire [LANES*8-1:0] b_data,
    output wire               b_valid,
    input  wire               b_ready
);
  wire [LANES*8-1:0] data;
  wire               valid;
  reg a_has_it, b_has_it;
  wire a_done = a_has_it || a_ready;
  wire b_done = b_has_it || b_ready;

  convloom_skid #(.WIDTH(LANES * 8)) skid (
      .clk(clk), .rst(rst),
      .in_data(in_data), .in_valid(in_valid), .in_ready(in_ready),
      .out_data(data), .out_valid(valid), .out_ready(a_done && b_done)
  );

  assign {a_data, a_valid} = {data, valid && !a_has_it};
  assign {b_data, b_valid} = {data, valid && !b_has_it};

  always @(posedge clk)
    if (rst || (a_done && b_done)) {a_has_it, b_has_it} <= 2'b00;
    else if (valid) {a_has_it, b_has_it} <= {a_done, b_done};
endmodule
