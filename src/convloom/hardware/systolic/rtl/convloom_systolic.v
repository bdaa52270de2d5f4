// A convolution accelerator that runs a program from memory. README.md has the registers.
//
//                     +-> program --> dispatcher --> a queue for each unit
//     AXI4 read port -+-> tiles ----> tile buffer --+
//                     +-> weights ------------------+-> array --> accumulators --+
//                     +-> settings --> rescale, table, max pool <----------------+
//     AXI4 write port <----------------------+
module convloom_systolic #(
    parameter ROWS       = 16,      // input channels at once: 1, 2, 4 or a multiple of 8, to 64
    parameter COLUMNS    = 16,      // output channels at once: a multiple of 8, to 64
    parameter TILE_DEPTH = 1024,    // pixels in half of the tile buffer: a power of two, to 2048
    parameter SUM_DEPTH  = 512      // pixels in half of the accumulators: likewise
) (
    input  wire        aclk,
    input  wire        aresetn,  // synchronous; hold it low for four cycles
    output wire        irq,

    input  wire [5:0]  s_axi_awaddr,
    input  wire        s_axi_awvalid,
    output wire        s_axi_awready,
    input  wire [31:0] s_axi_wdata,
    input  wire [3:0]  s_axi_wstrb,
    input  wire        s_axi_wvalid,
    output wire        s_axi_wready,
    output wire [1:0]  s_axi_bresp,
    output wire        s_axi_bvalid,
    input  wire        s_axi_bready,
    input  wire [5:0]  s_axi_araddr,
    input  wire        s_axi_arvalid,
    output wire        s_axi_arready,
    output wire [31:0] s_axi_rdata,
    output wire [1:0]  s_axi_rresp,
    output wire        s_axi_rvalid,
    input  wire        s_axi_rready,

    output wire        m_axi_awid,
    output wire [31:0] m_axi_awaddr,
    output wire [7:0]  m_axi_awlen,
    output wire [2:0]  m_axi_awsize,
    output wire [1:0]  m_axi_awburst,
    output wire [3:0]  m_axi_awcache,
    output wire [2:0]  m_axi_awprot,
    output wire        m_axi_awvalid,
    input  wire        m_axi_awready,
    output wire [63:0] m_axi_wdata,
    output wire [7:0]  m_axi_wstrb,
    output wire        m_axi_wlast,
    output wire        m_axi_wvalid,
    input  wire        m_axi_wready,
    input  wire        m_axi_bid,
    input  wire [1:0]  m_axi_bresp,
    input  wire        m_axi_bvalid,
    output wire        m_axi_bready,
    output wire        m_axi_arid,
    output wire [31:0] m_axi_araddr,
    output wire [7:0]  m_axi_arlen,
    output wire [2:0]  m_axi_arsize,
    output wire [1:0]  m_axi_arburst,
    output wire [3:0]  m_axi_arcache,
    output wire [2:0]  m_axi_arprot,
    output wire        m_axi_arvalid,
    input  wire        m_axi_arready,
    input  wire        m_axi_rid,
    input  wire [63:0] m_axi_rdata,
    input  wire [1:0]  m_axi_rresp,
    input  wire        m_axi_rlast,
    input  wire        m_axi_rvalid,
    output wire        m_axi_rready
);
  localparam DESIGN = $clog2(SUM_DEPTH) << 24 | $clog2(TILE_DEPTH) << 16 | COLUMNS << 8 | ROWS;
  localparam READERS = 4, PROGRAM = 0, TILES = 1, SETTINGS = 2, WEIGHTS = 3;

  // Every burst has ID 0 and counts up in whole 8-byte beats. It is ordinary data that an
  // interconnect may reshape, but not buffer: a write's reply must mean that it can be read.
  localparam [12:0] BURST_KIND = {1'b0, 3'd3, 2'b01, 4'b0010, 3'b000};
  assign {m_axi_awid, m_axi_awsize, m_axi_awburst, m_axi_awcache, m_axi_awprot} = BURST_KIND;
  assign {m_axi_arid, m_axi_arsize, m_axi_arburst, m_axi_arcache, m_axi_arprot} = BURST_KIND;
  assign m_axi_wstrb = 8'hFF;
  assign {s_axi_bresp, s_axi_rresp} = 4'b0000;
  wire unused = &{s_axi_wstrb, m_axi_bid, m_axi_rid};

  wire [28:0] base, program_address;
  wire [23:0] program_length, stores_done;
  wire        core_rst, fetch, halt, reads_idle, writes_idle;
  wire        finished, read_error, write_error, bad_command;

  convloom_systolic_registers #(.DESIGN(DESIGN)) registers (
    .clk(aclk), .rst(!aresetn), .irq(irq),
    .awaddr(s_axi_awaddr), .awvalid(s_axi_awvalid), .awready(s_axi_awready),
    .wdata(s_axi_wdata), .wvalid(s_axi_wvalid), .wready(s_axi_wready),
    .bvalid(s_axi_bvalid), .bready(s_axi_bready),
    .araddr(s_axi_araddr), .arvalid(s_axi_arvalid), .arready(s_axi_arready),
    .rdata(s_axi_rdata), .rvalid(s_axi_rvalid), .rready(s_axi_rready),
    .base(base), .program_address(program_address), .program_length(program_length),
    .core_rst(core_rst), .fetch(fetch), .halt(halt), .bus_idle(reads_idle && writes_idle),
    .finished(finished), .read_error(read_error), .write_error(write_error),
    .bad_command(bad_command)
  );

  // A region for each reader and, last, for the writer. The program is one row of cells.
  wire [94*(READERS+1)-1:0] regions;
  wire [READERS:0]          regions_valid, regions_ready;
  wire                      unused_ready = regions_ready[PROGRAM];

  assign regions[94*PROGRAM +: 94] = {12'd1, program_length, 29'd0, program_address};
  assign regions_valid[PROGRAM]    = fetch;

  wire [29*READERS-1:0] burst_address;
  wire [5*READERS-1:0]  burst_beats;
  wire [READERS-1:0]    burst_valid, burst_taken, reply_valid, cells_valid, cells_ready;
  wire [63:0]           reply_data;

  genvar n;
  generate
    for (n = 0; n < READERS; n = n + 1) begin : stream
      wire [63:0] cells;
      convloom_systolic_reader #(.DEPTH(n == PROGRAM ? 32 : 128)) reader (
        .clk(aclk), .rst(core_rst),
        .region(regions[94*n +: 94]),
        .region_valid(regions_valid[n]), .region_ready(regions_ready[n]),
        .burst_address(burst_address[29*n +: 29]), .burst_beats(burst_beats[5*n +: 5]),
        .burst_valid(burst_valid[n]), .burst_taken(burst_taken[n]),
        .reply_data(reply_data), .reply_valid(reply_valid[n]),
        .out_data(cells), .out_valid(cells_valid[n]), .out_ready(cells_ready[n])
      );
    end
  endgenerate

  convloom_systolic_read_port #(.READERS(READERS)) read_port (
    .clk(aclk), .rst(core_rst), .halt(halt), .idle(reads_idle), .error(read_error),
    .burst_address(burst_address), .burst_beats(burst_beats),
    .burst_valid(burst_valid), .burst_taken(burst_taken),
    .reply_data(reply_data), .reply_valid(reply_valid),
    .araddr(m_axi_araddr), .arlen(m_axi_arlen),
    .arvalid(m_axi_arvalid), .arready(m_axi_arready),
    .rdata(m_axi_rdata), .rresp(m_axi_rresp), .rlast(m_axi_rlast),
    .rvalid(m_axi_rvalid), .rready(m_axi_rready)
  );

  wire [95:0]  load_command;
  wire [123:0] multiply_command;
  wire [106:0] store_command;
  wire         load_valid, load_done, multiply_valid, multiply_done, store_valid, store_done;

  convloom_systolic_dispatcher dispatcher (
    .clk(aclk), .rst(core_rst), .base(base), .stores_done(stores_done),
    .finished(finished), .bad_command(bad_command),
    .in_data(stream[PROGRAM].cells),
    .in_valid(cells_valid[PROGRAM]), .in_ready(cells_ready[PROGRAM]),
    .regions(regions[94*TILES +: 94*READERS]),
    .regions_valid(regions_valid[READERS:TILES]),
    .regions_ready(regions_ready[READERS:TILES]),
    .load_command(load_command), .load_valid(load_valid), .load_done(load_done),
    .multiply_command(multiply_command),
    .multiply_valid(multiply_valid), .multiply_done(multiply_done),
    .store_command(store_command), .store_valid(store_valid), .store_done(store_done)
  );

  wire [63:0] result_data;
  wire        result_valid, result_has_room;

  convloom_systolic_engine #(
    .ROWS(ROWS), .COLUMNS(COLUMNS), .TILE_DEPTH(TILE_DEPTH), .SUM_DEPTH(SUM_DEPTH)
  ) engine (
    .clk(aclk), .rst(core_rst),
    .load_command(load_command), .load_valid(load_valid), .load_done(load_done),
    .multiply_command(multiply_command),
    .multiply_valid(multiply_valid), .multiply_done(multiply_done),
    .store_command(store_command), .store_valid(store_valid), .store_done(store_done),
    .tile_data(stream[TILES].cells),
    .tile_valid(cells_valid[TILES]), .tile_ready(cells_ready[TILES]),
    .weight_data(stream[WEIGHTS].cells),
    .weight_valid(cells_valid[WEIGHTS]), .weight_ready(cells_ready[WEIGHTS]),
    .setting_data(stream[SETTINGS].cells),
    .setting_valid(cells_valid[SETTINGS]), .setting_ready(cells_ready[SETTINGS]),
    .out_data(result_data), .out_valid(result_valid), .out_has_room(result_has_room)
  );

  convloom_systolic_writer writer (
    .clk(aclk), .rst(core_rst), .halt(halt), .idle(writes_idle), .error(write_error),
    .regions_written(stores_done),
    .region(regions[94*READERS +: 94]),
    .region_valid(regions_valid[READERS]), .region_ready(regions_ready[READERS]),
    .in_data(result_data), .in_valid(result_valid), .has_room(result_has_room),
    .awaddr(m_axi_awaddr), .awlen(m_axi_awlen),
    .awvalid(m_axi_awvalid), .awready(m_axi_awready),
    .wdata(m_axi_wdata), .wlast(m_axi_wlast), .wvalid(m_axi_wvalid), .wready(m_axi_wready),
    .bresp(m_axi_bresp), .bvalid(m_axi_bvalid), .bready(m_axi_bready)
  );
endmodule
