// The AXI4-Stream input. Whatever comes, each frame up to TLAST becomes one sample of BYTES bytes:
// a short frame is filled with zeros and a long one is cut, and either pulses `frame_error`.
// So every frame gets one result, and a bad frame never spoils the next.
module convloom_frame_in #(
    parameter BYTES = 2
) (
    input  wire       clk,
    input  wire       rst,
    input  wire [7:0] s_axis_tdata,
    input  wire       s_axis_tvalid,
    output wire       s_axis_tready,
    input  wire       s_axis_tlast,
    output reg        frame_error,
    output wire [7:0] out_data,
    output wire       out_valid,
    input  wire       out_ready
);
  reg filling, cutting;
  wire room, last;
  wire offered = filling || (s_axis_tvalid && !cutting);
  wire taken = offered && room;

  assign s_axis_tready = cutting || (room && !filling);

  convloom_tally #(.COUNT(BYTES)) bytes (.clk(clk), .rst(rst), .step(taken), .last(last));

  always @(posedge clk)
    if (rst) begin
      filling     <= 1'b0;
      cutting     <= 1'b0;
      frame_error <= 1'b0;
    end else begin
      if (taken) begin
        filling <= !last && (filling || s_axis_tlast);
        cutting <= last && !filling && !s_axis_tlast;
      end else if (s_axis_tvalid && s_axis_tlast) begin
        cutting <= 1'b0;
      end
      frame_error <= taken && !filling && last != s_axis_tlast;
    end

  convloom_skid #(.WIDTH(8)) skid (
      .clk(clk), .rst(rst),
      .in_data(filling ? 8'd0 : s_axis_tdata), .in_valid(offered), .in_ready(room),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
