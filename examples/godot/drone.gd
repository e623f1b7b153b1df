# A drone with two rotors, which must tilt to fly to its goal, and hover there. Touching a wall ends
# its episode. The get_ and set_ methods are those of the plugin's AIController.
extends RigidBody2D

const HALF_ROOM = 200.0
const THRUST = 100.0
const TURN = 300.0
const EPISODE_STEPS = 40
const PICTURE = Vector2(12, 8)

var policy_name = "shared_policy"
var centre = Vector2.ZERO
var has_camera = false

var _goal = Vector2.ZERO
var _lift = 0.0
var _steps = 0
var _has_crashed = false


func _ready():
	var body = CollisionShape2D.new()
	body.shape = CircleShape2D.new()
	body.shape.radius = 10
	add_child(body)
	position = centre
	angular_damp = 4.0
	can_sleep = false
	contact_monitor = true
	contacts_reported = 1
	connect("body_entered", self, "_on_body_entered")


func _integrate_forces(state):
	applied_force = -state.transform.y * _lift


func reset():
	var state = _state()
	state.transform = Transform2D(0, centre + _random_point())
	state.linear_velocity = Vector2.ZERO
	state.angular_velocity = 0.0
	_lift = 0.0
	applied_force = Vector2.ZERO
	applied_torque = 0.0
	_goal = centre + _random_point()
	_steps = 0
	_has_crashed = false


func get_obs_space():
	var space = {"obs": {"size": [9], "space": "box"}}
	if has_camera:
		space["camera_2d"] = {"size": [3, PICTURE.y, PICTURE.x], "space": "box"}
	return space


func get_action_space():
	return {
		"brake": {"size": 2, "action_type": "discrete"},
		"rotors": {"size": 2, "action_type": "continuous"},
	}


func get_obs():
	var state = _state()
	var place = (state.transform.origin - centre) / HALF_ROOM
	var to_goal = (_goal - state.transform.origin) / HALF_ROOM
	var velocity = state.linear_velocity / HALF_ROOM
	var up = -state.transform.y
	var obs = {"obs": [
		place.x, place.y, to_goal.x, to_goal.y, velocity.x, velocity.y,
		up.x, up.y, state.angular_velocity,
	]}
	if has_camera:
		obs["camera_2d"] = _picture(place)
	return obs


func set_action(action):
	var left = action["rotors"][0]
	var right = action["rotors"][1]
	_lift = (1.0 + (left + right) / 2) * THRUST
	applied_force = -_state().transform.y * _lift
	applied_torque = (left - right) * TURN
	linear_damp = 3.0 if action["brake"] == 1 else 0.1
	_steps += 1


func get_reward():
	return 0.0 if _has_crashed else max(0.0, 1.0 - _distance() / HALF_ROOM)


func get_done():
	return _has_crashed or _steps >= EPISODE_STEPS


func get_info():
	if not get_done():
		return {}
	return {
		"is_success": not _has_crashed and _distance() < 30,
		"TimeLimit.truncated": not _has_crashed,
		"terminal_observation": get_obs(),
	}


func _on_body_entered(_wall):
	_has_crashed = true


func _state():
	return Physics2DServer.body_get_direct_state(get_rid())


func _distance():
	return _goal.distance_to(_state().transform.origin)


func _random_point():
	return Vector2(rand_range(-0.6, 0.6), rand_range(-0.6, 0.6)) * HALF_ROOM


# The drone is a red pixel. A headless engine renders nothing, so the picture is painted.
func _picture(place):
	var image = Image.new()
	image.create(PICTURE.x, PICTURE.y, false, Image.FORMAT_RGB8)
	var pixel = (place + Vector2.ONE) / 2 * PICTURE
	image.lock()
	image.set_pixel(clamp(pixel.x, 0, PICTURE.x - 1), clamp(pixel.y, 0, PICTURE.y - 1), Color.red)
	image.unlock()
	return image.get_data().hex_encode()
