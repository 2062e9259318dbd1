// A systolic array, cycle by cycle. It shares nothing with the simulator but the netlist of `mac`.

// The cells. Each pin has a buffer of its own, so that forcing it reaches this cell alone.
module AND2 (input A, B, output Y);
  buf (pin_A, A), (pin_B, B), (Y, pin_Y);
  and (pin_Y, pin_A, pin_B);
endmodule

module NAND2 (input A, B, output Y);
  buf (pin_A, A), (pin_B, B), (Y, pin_Y);
  nand (pin_Y, pin_A, pin_B);
endmodule

module XOR2 (input A, B, output Y);
  buf (pin_A, A), (pin_B, B), (Y, pin_Y);
  xor (pin_Y, pin_A, pin_B);
endmodule

module INV (input A, output Y);
  buf (pin_A, A), (Y, pin_Y);
  not (pin_Y, pin_A);
endmodule

module HA (input A, B, output S, CO);
  buf (pin_A, A), (pin_B, B), (S, pin_S), (CO, pin_CO);
  xor (pin_S, pin_A, pin_B);
  and (pin_CO, pin_A, pin_B);
endmodule

module FA (input A, B, CI, output S, CO);
  buf (pin_A, A), (pin_B, B), (pin_CI, CI), (S, pin_S), (CO, pin_CO);
  xor (pin_S, pin_A, pin_B, pin_CI);
  assign pin_CO = pin_A & pin_B | pin_CI & (pin_A | pin_B);
endmodule

// `step` moves right with the input. An output-stationary PE adds on steps 1 and 2, and 2 starts from 0.
module pe #(parameter WEIGHT_STATIONARY = 1) (
    input clock, load,
    input [1:0] step_left, input [7:0] input_left, weight_above, input [31:0] sum_above,
    output reg [1:0] step, output [7:0] input_right, weight_below, output [31:0] sum_below
);
  reg [7:0] input_register = 0, weight_register = 0;
  reg [31:0] sum_register = 0;
  wire [7:0] pe_input = ~(~input_register), pe_weight = ~(~weight_register);
  wire [15:0] pe_product = $signed(pe_input) * $signed(pe_weight);
  wire [31:0] pe_sum = ~(~sum_register);
  wire [31:0] sum_in = WEIGHT_STATIONARY ? sum_above : step == 2 ? 0 : pe_sum;
  assign input_right = pe_input, weight_below = pe_weight, sum_below = pe_sum;

  // Gates are slow to simulate, so they run only in the PE that has a fault in them.
  reg gates = 0;
  wire [31:0] from_gates;
  mac mac (.a(gates ? pe_input : 8'd0), .w(gates ? pe_weight : 8'd0), .acc(gates ? sum_in : 0), .sum(from_gates));

  always @(posedge clock) begin
    step <= step_left;
    input_register <= input_left;
    if (load || !WEIGHT_STATIONARY) weight_register <= weight_above;
    if (WEIGHT_STATIONARY || step != 0)
      sum_register <= gates ? from_gates : sum_in + {{16{pe_product[15]}}, pe_product};
  end
endmodule

// Each line of stimulus.txt is one cycle, and so is each line that this prints: the sums of all the PEs.
module bench;
  parameter R = 1, C = 1, WEIGHT_STATIONARY = 1;
  reg clock = 0;
  reg [17*R+8*C-1:0] feeds;
  wire [R-1:0] load;
  wire [8*R-1:0] steps, left;
  wire [8*C-1:0] top;
  assign {load, steps, left, top} = feeds;
  // What enters each PE. One more row and column take what leaves the array.
  wire [1:0] step[0:R][0:C];
  wire [7:0] inputs[0:R][0:C], weights[0:R][0:C];
  wire [31:0] sums[0:R][0:C];

  genvar r, c;
  for (c = 0; c < C; c = c + 1) assign weights[0][c] = top[8*c+:8], sums[0][c] = 0;
  for (r = 0; r < R; r = r + 1) begin : row
    assign step[r][0] = steps[8*r+:2], inputs[r][0] = left[8*r+:8];
    for (c = 0; c < C; c = c + 1) begin : column
      wire [7:0] weight = WEIGHT_STATIONARY ? weights[0][c] : weights[r][c];
      pe #(WEIGHT_STATIONARY) pe (
          clock, load[r], step[r][c], inputs[r][c], weight, sums[r][c],
          step[r][c+1], inputs[r][c+1], weights[r+1][c], sums[r+1][c]
      );
    end
  end

  integer file, n, fault, forced = -1;
  initial begin
    file = $fopen("stimulus.txt", "r");
    while ($fscanf(file, "%d %h", fault, feeds) == 2) begin
      if (fault != forced) begin
        `include "faults.vh"
        forced = fault;
      end
      #1 clock = 1;
      #1 clock = 0;
      for (n = 0; n < R * C; n = n + 1) $write("%0d ", $signed(sums[n/C+1][n%C]));
      $display;
    end
  end
endmodule
