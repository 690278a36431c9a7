"""Slicer's own slice and 3D views, in PySide6 widgets."""

import slicer
import vtk
from PySide6 import QtCore, QtWidgets
from vtkmodules.qt.QVTKRenderWindowInteractor import QVTKRenderWindowInteractor

_SLICE_MANAGERS = "Crosshair", "OrientationMarker", "ModelSlice", "Segmentations*2D"
_THREE_D_MANAGERS = "Camera", "View", "OrientationMarker", "Model", "Segmentations*3D"


class View(QVTKRenderWindowInteractor):
    def __init__(self, factory, managers, logic):
        super().__init__()
        self.renderer, self.group = vtk.vtkRenderer(), slicer.vtkMRMLDisplayableManagerGroup()
        self.GetRenderWindow().AddRenderer(self.renderer)
        self.GetRenderWindow().SetMultiSamples(0)
        factory.SetMRMLApplicationLogic(logic)
        for manager in managers:
            kind, _, suffix = manager.partition("*")
            if not factory.IsDisplayableManagerRegistered(name := f"vtkMRML{kind}DisplayableManager{suffix}"):
                factory.RegisterDisplayableManager(name)
        self.group.Initialize(factory, self.renderer)
        self.group.AddObserver(vtk.vtkCommand.UpdateEvent, lambda caller, event: self.update())
        self.interactor().SetInteractorStyle(vtk.vtkInteractorStyleUser())

    def interactor(self):
        return self.GetRenderWindow().GetInteractor()

    def renderWindow(self):
        return self.GetRenderWindow()

    def observe_input(self, style):
        self.input_style = style
        style.SetDisplayableManagers(self.group)
        style.SetInteractor(self.interactor())


class qMRMLSliceWidget(View):
    def __init__(self, name, orientation, logic):
        super().__init__(slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance(), _SLICE_MANAGERS, logic)
        self.renderer.GetActiveCamera().ParallelProjectionOn()
        self.mapper, self.actor, self.logic = vtk.vtkImageMapper(), vtk.vtkActor2D(), slicer.vtkMRMLSliceLogic()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        self.actor.SetMapper(self.mapper)
        self.actor.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(self.actor)
        self.logic.SetMRMLApplicationLogic(logic)
        self.logic.SetMRMLScene(logic.GetMRMLScene())
        node = self.logic.AddSliceNode(name)
        node.SetOrientation(orientation)
        node.SetDefaultOrientation(orientation)
        logic.GetSliceLogics().AddItem(self.logic)
        self.group.SetMRMLDisplayableNode(node)
        self.logic.AddObserver(vtk.vtkCommand.ModifiedEvent, lambda caller, event: self.connect_image())
        self.connect_image()
        style = slicer.vtkMRMLSliceViewInteractorStyle()
        style.SetSliceLogic(self.logic)
        self.observe_input(style)

    def connect_image(self):
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self.actor.SetVisibility(self.logic.GetImageDataConnection() is not None)
        self.update()

    def resizeEvent(self, event):
        super().resizeEvent(event)
        self.logic.ResizeSliceNode(self.width(), self.height())

    def sliceView(self):
        return self

    def mrmlSliceNode(self):
        return self.logic.GetSliceNode()


class qMRMLThreeDWidget(View):
    def __init__(self, logic):
        super().__init__(slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance(), _THREE_D_MANAGERS, logic)
        self.logic = slicer.vtkMRMLViewLogic()
        self.logic.SetMRMLApplicationLogic(logic)
        self.logic.SetMRMLScene(logic.GetMRMLScene())
        logic.GetViewLogics().AddItem(self.logic)
        self.group.SetMRMLDisplayableNode(self.logic.AddViewNode("1"))
        self.observe_input(slicer.vtkMRMLThreeDViewInteractorStyle())

    def threeDView(self):
        return self


class qSlicerLayoutManager(QtWidgets.QWidget):
    """Slicer's four-up layout."""

    layoutChanged = QtCore.Signal(int)
    threeDViewCount = QtCore.Property(int, lambda self: 1)

    def __init__(self, logic):
        super().__init__()
        orientations = {"Red": "Axial", "Green": "Coronal", "Yellow": "Sagittal"}
        self.slices = {name: qMRMLSliceWidget(name, way, logic) for name, way in orientations.items()}
        self.three_d, self._logic = qMRMLThreeDWidget(logic), logic
        red, green, yellow = self.slices.values()
        self.views, grid = [red, self.three_d, green, yellow], QtWidgets.QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(3)
        for index, view in enumerate(self.views):
            grid.addWidget(view, *divmod(index, 2))

    def sliceViewNames(self):
        return tuple(self.slices)

    def sliceWidget(self, name):
        return self.slices[name]

    def threeDWidget(self, index):
        return [self.three_d][index]

    def mrmlSliceLogics(self):
        return self._logic.GetSliceLogics()
