// The AXI4-Stream output, with TLAST on the last of each sample's BYTES bytes.
module convloom_frame_out #(
    parameter BYTES = 2
) (
    input  wire       clk,
    input  wire       rst,
    input  wire [7:0] in_data,
    input  wire       in_valid,
    output wire       in_ready,
    output wire [7:0] m_axis_tdata,
    output wire       m_axis_tvalid,
    input  wire       m_axis_tready,
    output wire       m_axis_tlast
);
  wire last;

  convloom_tally #(.COUNT(BYTES)) bytes (
      .clk(clk), .rst(rst), .step(in_valid && in_ready), .last(last)
  );

  convloom_skid #(.WIDTH(9)) skid (
      .clk(clk), .rst(rst),
      .in_data({last, in_data}), .in_valid(in_valid), .in_ready(in_ready),
      .out_data({m_axis_tlast, m_axis_tdata}), .out_valid(m_axis_tvalid), .out_ready(m_axis_tready)
  );
endmodule
