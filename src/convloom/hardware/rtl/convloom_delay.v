// Delays a value by CYCLES enabled cycles, or none. Tie `rst` low for data that needs no reset.
module convloom_delay #(
    parameter WIDTH  = 1,
    parameter CYCLES = 1
) (
    input  wire             clk,
    input  wire             rst,
    input  wire             enable,
    input  wire [WIDTH-1:0] in,
    output wire [WIDTH-1:0] out
);
  generate
    if (CYCLES == 0) begin : direct
      wire unused_controls = &{clk, rst, enable};
      assign out = in;
    end else begin : delayed
      reg  [    CYCLES*WIDTH-1:0] stages;
      wire [(CYCLES+1)*WIDTH-1:0] shifted = {stages, in};

      always @(posedge clk)
        if (rst) stages <= 0;
        else if (enable) stages <= shifted[CYCLES*WIDTH-1:0];

      assign out = shifted[CYCLES*WIDTH+:WIDTH];
    end
  endgenerate
endmodule
