from dualloss.cli import app

app(prog_name="dualloss")
