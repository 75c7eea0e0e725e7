// Controls with no kernel behind them: each one's name and last setting, greyed out.

import { add } from "./packed.js";

export function showSettings(parent, settings) {
  const bar = Object.assign(add(parent, "fieldset", "wb-settings"), { disabled: true, ariaLabel: "Controls, switched off" });
  for (const [name, value] of settings) {
    const setting = add(bar, "div", "wb-setting");
    add(setting, "span", "", name);
    add(setting, "samp", "", value);
  }
}
