// Displays one frame of the player at a time, and moves the cursor of every time chart to it.
addEventListener("DOMContentLoaded", () => {
  const frames = [...document.querySelectorAll("#player .frame")];
  const chartXs = frames.map((frame) => Number(frame.dataset.chartX));
  const slider = document.querySelector("#player input");
  const button = document.querySelector("#player button");
  const charts = [...document.querySelectorAll("[data-timeline]")].map((svg) => {
    const [low, high, start, stop] = svg.dataset.timeline.split(" ").map(Number);
    return { svg, low, high, start, scale: (stop - start) / (high - low) };
  });
  let timer = null;

  function showFrame(index) {
    slider.value = index;
    frames.forEach((frame, frameIndex) => (frame.hidden = frameIndex !== index));
    for (const { svg, low, high, start, scale } of charts) {
      const cursor = svg.querySelector(".cursor");
      cursor.setAttribute("transform", `translate(${start + (chartXs[index] - low) * scale})`);
      cursor.setAttribute("visibility", low <= chartXs[index] && chartXs[index] <= high ? "visible" : "hidden");
    }
  }

  function setPlaying(isPlaying) {
    clearInterval(timer);
    timer = isPlaying ? setInterval(() => showFrame((slider.valueAsNumber + 1) % frames.length), 70) : null;
    button.textContent = isPlaying ? "Pause" : "Play";
  }

  function seekToFrame(index) {
    setPlaying(false);
    showFrame(index);
  }

  button.addEventListener("click", () => setPlaying(timer === null));
  slider.addEventListener("input", () => seekToFrame(slider.valueAsNumber));
  for (const { svg, low, start, scale } of charts) {
    svg.classList.add("clickable");
    svg.addEventListener("click", ({ clientX, clientY }) => {
      const { x } = new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
      const distances = chartXs.map((chartX) => Math.abs(chartX - low - (x - start) / scale));
      seekToFrame(distances.indexOf(Math.min(...distances)));
      document.querySelector("#player").scrollIntoView({ block: "nearest", behavior: "smooth" });
    });
  }
});
