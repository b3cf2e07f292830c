"""A taskset with a tool server, and an exchange of two turns."""

import verifiers.v1 as vf

__all__ = ["SumsEnv", "SumsTaskset"]


class SumsTools(vf.Toolset[vf.ToolsetConfig]):
    TOOL_PREFIX = "sums"

    @vf.tool
    def factor(self) -> str:
        """The factor."""
        return "7"


class SumsTask(vf.Task[vf.TaskData]):
    @classmethod
    def toolsets(cls, config):
        return [SumsTools(vf.ToolsetConfig())]

    @vf.reward
    async def right(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == "42")


class SumsTaskset(vf.Taskset[SumsTask, vf.TasksetConfig]):
    def load(self):
        return [SumsTask(vf.TaskData(prompt="Ask a child for a number.", system_prompt="Answer in digits."))]


class SumsEnvConfig(vf.EnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig()


class SumsEnv(vf.Env[SumsEnvConfig]):
    async def run(self, task, agents):
        async with agents.agent.interaction(task) as exchange:
            if not (await exchange.turn()).terminated:
                await exchange.turn("Now multiply it by the factor.")


if __name__ == "__main__":
    SumsTools.run()
