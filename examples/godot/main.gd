# Builds a row of walled rooms, with a drone in each.
#   --drones=N  how many (16)
#   --heavy=N   how many of them are heavy, and have a policy of their own (0)
#   --camera=1  adds a picture of the room to each observation
extends Node2D

const Drone = preload("res://drone.gd")
const ROOMS_IN_A_ROW = 4


func _ready():
	var link = $Sync
	seed(link.argument("env_seed", 1))
	for index in int(link.argument("drones", 16)):
		var cell = Vector2(index % ROOMS_IN_A_ROW, index / ROOMS_IN_A_ROW)
		var drone = Drone.new()
		drone.centre = (cell + Vector2(0.5, 0.5)) * 2.2 * Drone.HALF_ROOM
		drone.has_camera = link.argument("camera", 0) > 0
		if index < link.argument("heavy", 0):
			drone.policy_name = "heavy"
			drone.mass = 1.5
		add_child(_walls_around(drone.centre))
		add_child(drone)
		link.agents.append(drone)
	link.connect_to_trainer()


func _walls_around(centre):
	var walls = StaticBody2D.new()
	walls.position = centre
	for side in [Vector2.LEFT, Vector2.RIGHT, Vector2.UP, Vector2.DOWN]:
		var wall = CollisionShape2D.new()
		wall.shape = RectangleShape2D.new()
		wall.shape.extents = side.tangent().abs() * Drone.HALF_ROOM + side.abs() * 5
		wall.position = side * Drone.HALF_ROOM
		walls.add_child(wall)
	return walls
