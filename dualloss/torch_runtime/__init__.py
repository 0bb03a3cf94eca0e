"""What torch needs besides maths: its modes, our compiled graphs and Triton's launches."""
