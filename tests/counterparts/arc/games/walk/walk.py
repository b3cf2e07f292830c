"""Walk right to the goal. A step off the left edge loses."""

from arcengine import ARCBaseGame, GameAction, Level, Sprite


def corridor(length):
    return Level([Sprite([[9]], name="walker"), Sprite([[14]], name="goal", x=length)], grid_size=(8, 8))


class Walk(ARCBaseGame):
    def __init__(self):
        print("A game may print.")
        super().__init__("walk", [corridor(2), corridor(4)], available_actions=[3, 4])

    def step(self):
        [walker], [goal] = map(self.current_level.get_sprites_by_name, ("walker", "goal"))
        walker.move({GameAction.ACTION3: -1, GameAction.ACTION4: 1}.get(self.action.id, 0), 0)
        if walker.x < 0:
            self.lose()
        elif walker.x == goal.x:
            self.next_level()
        self.complete_action()
