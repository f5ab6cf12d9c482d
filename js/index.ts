import "./host/index";

export * from "./address";
export * from "./barrier";
export { brokerBinaryPath } from "./binaries";
export { connect, IntercomClient } from "./client";
export * from "./paths";
export { InboundIdleQueue } from "./queue";
export * from "./reply-tracker";
export * from "./spawn";
