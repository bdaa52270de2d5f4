// A register slice: data, valid and ready all come from registers, at one beat a cycle.
// `in_ready` falls a cycle late, so the beat that was on its way waits in a spare register.
module convloom_skid #(
    parameter WIDTH = 8
) (
    input  wire             clk,
    input  wire             rst,
    input  wire [WIDTH-1:0] in_data,
    input  wire             in_valid,
    output reg              in_ready,
    output reg  [WIDTH-1:0] out_data,
    output reg              out_valid,
    input  wire             out_ready
);
  reg  [WIDTH-1:0] spare;
  wire             offered = in_valid || !in_ready;
  wire             vacant = out_ready || !out_valid;

  always @(posedge clk) begin
    if (in_ready) spare <= in_data;
    if (vacant) out_data <= in_ready ? in_data : spare;
  end

  always @(posedge clk)
    if (rst) begin
      in_ready  <= 1'b1;
      out_valid <= 1'b0;
    end else begin
      in_ready  <= vacant || !offered;
      out_valid <= offered || !vacant;
    end
endmodule
