agent_class: LoopAgent
name: polish
max_iterations: 5
sub_agents:
  - config_path: writer.yaml
