// A RAM with one write port and one read port, whose data comes a cycle after `read`.
// Reading the word that is being written gives anything, so that block RAM needs no bypass.
module convloom_ram #(
    parameter WIDTH = 8,
    parameter DEPTH = 512,
    parameter ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1
) (
    input  wire                    clk,
    input  wire                    write,
    input  wire [ADDRESS_BITS-1:0] write_address,
    input  wire [       WIDTH-1:0] write_data,
    input  wire                    read,
    input  wire [ADDRESS_BITS-1:0] read_address,
    output reg  [       WIDTH-1:0] read_data
);
  (* no_rw_check *) reg [WIDTH-1:0] words[0:DEPTH-1];

  always @(posedge clk) begin
    if (write) words[write_address] <= write_data;
    if (read) read_data <= words[read_address];
  end
endmodule
