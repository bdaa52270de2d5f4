// A queue of at least DEPTH beats, at one beat a cycle. DEPTH is a power of two, 4 or more.
// A beat can leave three cycles after it came.
module convloom_fifo #(
    parameter WIDTH = 8,
    parameter DEPTH = 16
) (
    input  wire             clk,
    input  wire             rst,
    input  wire [WIDTH-1:0] in_data,
    input  wire             in_valid,
    output wire             in_ready,
    output wire [WIDTH-1:0] out_data,
    output wire             out_valid,
    input  wire             out_ready
);
  localparam BITS = $clog2(DEPTH);

  reg  [ BITS-1:0] head, tail;
  reg  [   BITS:0] stored;
  reg              occupied, fetched;
  wire [WIDTH-1:0] word;
  wire             advance;

  wire write = in_valid && in_ready;
  wire read = occupied && advance;
  assign in_ready = !stored[BITS];

  always @(posedge clk)
    if (rst) begin
      head     <= 0;
      tail     <= 0;
      stored   <= 0;
      occupied <= 1'b0;
      fetched  <= 1'b0;
    end else begin
      if (write) tail <= tail + 1'b1;
      if (read) head <= head + 1'b1;
      if (write != read) begin
        stored   <= stored + {{BITS{read}}, 1'b1};  // down or up by one
        occupied <= write || stored != 1;
      end
      if (advance) fetched <= occupied;
    end

  convloom_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH)) ram (
      .clk(clk),
      .write(write), .write_address(tail), .write_data(in_data),
      .read(advance), .read_address(head), .read_data(word)
  );

  convloom_skid #(.WIDTH(WIDTH)) skid (
      .clk(clk), .rst(rst),
      .in_data(word), .in_valid(fetched), .in_ready(advance),
      .out_data(out_data), .out_valid(out_valid), .out_ready(out_ready)
  );
endmodule
