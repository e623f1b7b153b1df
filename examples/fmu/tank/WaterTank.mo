model WaterTank "A pump fills a tank, which drains through a hole and to its consumers"
  parameter Real area(unit = "m2") = 20 "Cross-section of the tank";
  parameter Real pump_gain(unit = "m3/(s.V)") = 5 "Inflow for each volt";
  parameter Real hole = 2 "Outflow at a level of 1 m";
  parameter Real start_level(unit = "m") = 10;
  input Real voltage(unit = "V", min = 0, max = 10, start = 0) "Drives the pump";
  input Real demand(unit = "m3/s", start = 0) "What the consumers draw";
  input Real set_point(unit = "m", start = 10) "The level that is wanted";
  output Real level(unit = "m", start = start_level, fixed = true);
  Real outflow(unit = "m3/s");
equation
  outflow = hole * sqrt(level) + demand;
  area * der(level) = pump_gain * voltage - outflow;
  annotation(experiment(StopTime = 200, Interval = 0.1));
end WaterTank;
