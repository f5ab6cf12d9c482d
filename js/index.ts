export * from "./address";
export * from "./barrier";
export { brokerBinaryPath } from "./binaries";
export * from "./client";
export * from "./paths";
export * from "./queue";
export * from "./reply-tracker";
export * from "./spawn";
