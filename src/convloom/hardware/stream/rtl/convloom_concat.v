// Joins two streams by turns: A_BEATS beats of one, then B_BEATS of the other.
module convloom_concat #(
    parameter LANES = 1,
    parameter A_BEATS = 1, B_BEATS = 1
) (
    input  wire               clk,
    input  wire               rst,
    input  wire [LANES*8-1:0] a_data,
    input  wire               a_valid,
    output wire               a_ready,
    input  wire [LANES*8-1:0] b_data,
    input  wire               b_valid,
    output wire               b_ready,
    output wire [LANES*8-1:0] out_data,
    output wire               out_valid,
    input  wire               out_ready
);
  reg b_turn;
  wire room, last_a, last_b;
  wire a_taken = a_valid && a_ready;
  wire b_taken = b_valid && b_ready;

  assign a_ready = room && !b_turn;
  assign b_ready = room && b_turn;

  convloom_tally #(.COUNT(A_BEATS)) a_beats (.clk(clk), .rst(rst), .step(a_taken), .last(last_a));
  convloom_tally #(.COUNT(B_BEATS)) b_beats (.clk(clk), .rst(rst), .step(b_taken), .last(last_b));

  always @(posedge clk)
    if (rst || (b_taken && last_b)) b_turn <= 1'b0;
    else if (a_taken && last_a) b_turn <= 1'b1;

  convloom_skid #(.WIDTH(LANES * 8)) skid (
      .clk(clk), .rst(rst),
      .in_data(b_turn ? b_data : a_data), .in_valid(b_turn ? b_valid : a_valid), .in_ready(room),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
