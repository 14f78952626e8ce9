// Catches the bundle's wasm instance as it starts, so this must be imported first.

let instance;
WebAssembly.Instance = new Proxy(WebAssembly.Instance, {
  construct: (Instance, args) => (instance = new Instance(...args)),
});

export const exports = () => instance.exports;
