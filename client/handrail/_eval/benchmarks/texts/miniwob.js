// Handrail's referee: a fixed seed, a day on the clock, and one episode whose raw reward stays.
{
  const { startEpisode, startEpisodeReal, endEpisode } = core;
  const isOver = () => {
    const reward = localStorage.getItem("reward");
    if (reward !== null) document.title = "reward " + reward;
    return reward !== null;
  };
  Math.seedrandom("$seed");
  core.startEpisode = () => {
    startEpisode();
    isOver();
  };
  core.startEpisodeReal = () => {
    if (isOver()) return;
    Math.seedrandom("$seed");
    core.EPISODE_MAX_TIME = 86400000;
    startEpisodeReal();
  };
  core.endEpisode = (reward, ...rest) => {
    if (core.EP_TIMER !== null && !isOver()) localStorage.setItem("reward", Number(reward) || 0);
    endEpisode(reward, ...rest);
  };
}
