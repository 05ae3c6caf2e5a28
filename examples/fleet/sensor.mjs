// A member of the fleet: STATION_URL=… node sensor.mjs HOST:PORT PLACE
import { connect } from "@nats-io/transport-node";

const [servers, place] = process.argv.slice(2);
const client = await connect({ servers, token: process.env.STATION_URL });

const control = client.subscribe(`control.${place}`, { max: 1 });
client.publish(`sensors.${place}`, JSON.stringify({ celsius: 27.5 }));
for await (const request of control) request.respond(`${place} stops`);
await client.drain();
