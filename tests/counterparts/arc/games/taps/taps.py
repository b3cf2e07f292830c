"""Click every lamp, which the seed places. Action 5 is a fault in the game."""

from arcengine import ARCBaseGame, GameAction, Level, Sprite


class Taps(ARCBaseGame):
    def __init__(self, seed=0):
        lamps = [Sprite([[11]], x=10 + seed, y=20), Sprite([[11]], x=40, y=50)]
        super().__init__("taps", [Level(lamps, grid_size=(64, 64))], available_actions=[5, 6])

    def step(self):
        if self.action.id == GameAction.ACTION5:
            raise RuntimeError("the game broke")
        if self.action.id == GameAction.ACTION6:
            if lamp := self.current_level.get_sprite_at(self.action.data["x"], self.action.data["y"]):
                self.current_level.remove_sprite(lamp)
            if not self.current_level.get_sprites():
                self.next_level()
        self.complete_action()
