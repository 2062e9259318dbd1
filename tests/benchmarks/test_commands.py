from atpg.cli.commands import COMMANDS, commands_of
from benchmarks import commands


def test_every_command_has_a_row():
    names = {" ".join(["atpg", *words]) for command in COMMANDS for words in commands_of(command)}
    assert names - {row.name for row in commands.ROWS} == set()


def test_rows_are_chosen_by_name_and_set_beside_their_inferences(reference, capsys):
    commands.main(["Simulator.detect", "atpg inspect", "--networks", "small", "--scale", "0.01"])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert {line[-7]: int(line[-4]) for line in lines} == {"inspect": 0, "Simulator.detect": 5 * 51}
