"""Each framework's own form of every op. `interface` lists them, and `dispatch` picks one."""
