"""Frozen pretrained models that give a second opinion on a folder: embeddings, class names, propagation and trust."""

from unshift.teacher.ensemble import DEFAULT_TEACHER, Teacher, TeacherSpec, load_teacher
from unshift.teacher.labelling import Accuracy, Labelling, label_images

__all__ = ["DEFAULT_TEACHER", "Accuracy", "Labelling", "Teacher", "TeacherSpec", "label_images", "load_teacher"]
