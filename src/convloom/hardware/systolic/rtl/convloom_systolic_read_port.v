// Shares the AXI read channels among the readers, the lowest number first.
//
// Bursts have one ID and so come back in order; a queue remembers whose each one is.
module convloom_systolic_read_port #(
    parameter READERS = 4
) (
    input  wire                  clk,
    input  wire                  rst,
    input  wire                  halt,  // start no more bursts
    output wire                  idle,
    output reg                   error,

    input  wire [29*READERS-1:0] burst_address,
    input  wire [5*READERS-1:0]  burst_beats,
    input  wire [READERS-1:0]    burst_valid,
    output reg  [READERS-1:0]    burst_taken,

    output reg  [63:0]           reply_data,
    output reg  [READERS-1:0]    reply_valid,

    output wire [31:0]           araddr,
    output wire [7:0]            arlen,
    output reg                   arvalid,
    input  wire                  arready,
    input  wire [63:0]           rdata,
    input  wire [1:0]            rresp,
    input  wire                  rlast,
    input  wire                  rvalid,
    output wire                  rready
);
  localparam MOST_IN_FLIGHT = 16;

  reg  [4:0]         in_flight;
  reg  [28:0]        address;
  reg  [4:0]         beats;
  reg                granted;
  wire               may_start = !arvalid && !halt && in_flight != MOST_IN_FLIGHT;
  wire               grants    = may_start && burst_valid != 0;

  integer n;
  always @(posedge clk) begin
    burst_taken <= 0;
    for (n = READERS - 1; n >= 0; n = n - 1)
      if (burst_valid[n] && !arvalid) begin
        address     <= burst_address[29*n +: 29];
        beats       <= burst_beats[5*n +: 5];
        burst_taken <= may_start ? 1 << n : 0;
      end
    granted <= grants;
    arvalid <= grants || arvalid && !arready;
    if (rst) {granted, burst_taken, arvalid} <= 0;
  end

  assign araddr = {address, 3'b000};
  assign arlen  = {3'b000, beats - 1'b1};

  wire [READERS-1:0] owner;
  wire               unused_ready;
  reg                replied;

  convloom_fifo #(.WIDTH(READERS), .DEPTH(MOST_IN_FLIGHT)) owners (
    .clk(clk), .rst(rst),
    .in_data(burst_taken), .in_valid(granted), .in_ready(unused_ready),
    .out_data(owner), .out_valid(rready), .out_ready(rvalid && rlast)
  );

  // What comes with an error is dropped, so that it is never taken for a command.
  wire arrives = rvalid && rready;
  wire is_good = rresp == 2'b00;

  always @(posedge clk) begin
    reply_data  <= rdata;
    reply_valid <= arrives && is_good ? owner : {READERS{1'b0}};
    error       <= arrives && !is_good;
    replied     <= arrives && rlast;
    in_flight   <= in_flight + {4'd0, granted} - {4'd0, replied};
    if (rst) {reply_valid, error, replied, in_flight} <= 0;
  end

  assign idle = in_flight == 0 && !arvalid;
endmodule
