// Drives a streaming design's ports from hex files, and checks what comes back. Not for synthesis.
//
//     +inputs=FILE +samples=N   the bytes to send, and how many samples they make
//     +expected=FILE            the bytes that should come back
//     +outputs=FILE             record a line for each result: its bytes, then the cycles from the
//                               very first byte in to its last byte out
//     +stalls                   hold up both streams at random
//     +reset_at=BYTE            reset the design after that many bytes, and start again
//
// It prints PASS or FAIL, and finishes.
module convloom_bench #(
    parameter IN_BYTES = 1, OUT_BYTES = 1,
    parameter SAMPLES = 1,
    parameter PERIOD = 1,  // cycles a sample
    parameter PATIENCE = 1000  // cycles without a beat that mean a deadlock
) (
    input  wire       clk,
    output wire       aresetn,
    output reg  [7:0] s_axis_tdata,
    output reg        s_axis_tvalid,
    input  wire       s_axis_tready,
    output reg        s_axis_tlast,
    input  wire [7:0] m_axis_tdata,
    input  wire       m_axis_tvalid,
    output reg        m_axis_tready,
    input  wire       m_axis_tlast,
    input  wire       frame_error
);
  reg [8*256-1:0] inputs_name, expected_name, outputs_name;
  integer inputs = 0, expected = 0, outputs = 0, samples, reset_at;
  reg stalls, recording;

  initial begin
    if (!$value$plusargs("inputs=%s", inputs_name)) inputs_name = "tb/inputs.hex";
    if (!$value$plusargs("expected=%s", expected_name)) expected_name = "tb/expected.hex";
    if (!$value$plusargs("samples=%d", samples)) samples = SAMPLES;
    if (!$value$plusargs("reset_at=%d", reset_at)) reset_at = -1;
    recording = $value$plusargs("outputs=%s", outputs_name) != 0;
    stalls = $test$plusargs("stalls") != 0;
  end

  task fail(input [8*48-1:0] reason);
    begin
      $display("FAIL: %0s", reason);
      $finish;
    end
  endtask

  // ---- Stalls ----
  // Each side changes its pace now and then, so that the buffers both fill up and run dry.

  function [31:0] xorshift(input [31:0] state);
    reg [31:0] a, b;
    begin
      a = state ^ (state << 13);
      b = a ^ (a >> 17);
      xorshift = b ^ (b << 5);
    end
  endfunction

  reg [31:0] random = 1;
  reg [1:0] source_pace = 2, sink_pace = 2;  // from 0, which is stopped, to 3, which is flat out
  wire source_goes = !stalls || source_pace == 3 || random[17:16] < source_pace;
  wire sink_goes = !stalls || sink_pace == 3 || random[19:18] < sink_pace;

  always @(posedge clk)
    if (stalls) begin
      random <= xorshift(random);
      if (random % (PERIOD + 16) == 0) source_pace <= random[31:30];
      if (random % (2 * PERIOD + 16) == 1) sink_pace <= random[29:28];
    end

  // ---- The streams ----

  reg resetting = 1'b1;
  assign aresetn = !resetting;

  reg [63:0] cycle = 0, started_at = 0;
  reg [7:0] code, wanted;
  integer offered, received, wrong, idle, found;

  // Blocking assignments keep the counts in step with the files.
  // verilator lint_off BLKSEQ
  always @(posedge clk) begin
    cycle <= cycle + 1;
    if (resetting) restart;
    else begin
      send;
      receive;
      if (frame_error) fail("a good frame raised frame_error");
      if (idle > PATIENCE) fail("deadlock: no byte has moved for too long");
      if (offered == reset_at) begin
        reset_at = -1;
        resetting <= 1'b1;
      end
    end
  end

  task restart;
    begin
      if (inputs != 0) $fclose(inputs);
      if (expected != 0) $fclose(expected);
      if (outputs != 0) $fclose(outputs);
      inputs   = $fopen(inputs_name, "r");
      expected = $fopen(expected_name, "r");
      if (recording) outputs = $fopen(outputs_name, "w");
      {offered, received, wrong, idle} = 0;
      {s_axis_tvalid, m_axis_tready, resetting} <= 3'b000;
    end
  endtask

  task send;
    begin
      if (s_axis_tvalid && s_axis_tready) begin
        idle = 0;
        if (offered == 1) started_at <= cycle;
      end
      if (s_axis_tready || !s_axis_tvalid) begin
        s_axis_tvalid <= 1'b0;
        if (source_goes && offered / IN_BYTES < samples) begin
          found = $fscanf(inputs, "%h", code);
          if (found != 1) fail("the file of inputs is missing or too short");
          offered = offered + 1;
          {s_axis_tvalid, s_axis_tlast, s_axis_tdata} <= {1'b1, offered % IN_BYTES == 0, code};
        end
      end
    end
  endtask

  task receive;
    begin
      m_axis_tready <= sink_goes;
      if (m_axis_tready && (s_axis_tvalid || offered / IN_BYTES == samples)) idle = idle + 1;
      if (m_axis_tvalid && m_axis_tready) begin
        idle = 0;
        received = received + 1;
        found = $fscanf(expected, "%h", wanted);
        if (found != 1) fail("the expected file is missing or too short");
        if (m_axis_tdata !== wanted) wrong = wrong + 1;
        if (m_axis_tlast !== (received % OUT_BYTES == 0)) fail("TLAST is on the wrong byte");
        if (recording) $fwrite(outputs, "%h", m_axis_tdata);
        if (recording && m_axis_tlast) $fwrite(outputs, " %0d\n", cycle - started_at + 1);
        if (received / OUT_BYTES == samples) conclude;
      end
    end
  endtask
  // verilator lint_on BLKSEQ

  task conclude;
    begin
      if (wrong == 0) $display("PASS: %0d samples are exact", samples);
      else $display("FAIL: %0d of %0d bytes are wrong", wrong, received);
      $finish;
    end
  endtask
endmodule
